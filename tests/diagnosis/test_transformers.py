"""Real models from the transformers library."""

import contextlib

import pytest
import torch
from support import assert_clean, assert_marked, failing, findings, the_finding
from transformers import GPT2Config, GPT2LMHeadModel, ResNetConfig, ResNetForImageClassification

from inplace_magic import check


def gpt2():
    config = GPT2Config(vocab_size=50, n_positions=8, n_embd=16, n_layer=2, n_head=2, bos_token_id=0, eos_token_id=0)
    tokens = torch.randint(50, (2, 8))
    return GPT2LMHeadModel(config), {"input_ids": tokens, "labels": tokens}


def resnet():
    config = ResNetConfig(embedding_size=8, hidden_sizes=[8, 16], depths=[1, 1], num_labels=3)
    batch = {"pixel_values": torch.randn(2, 3, 32, 32), "labels": torch.tensor([0, 2])}
    return ResNetForImageClassification(config), batch


@pytest.mark.parametrize("build", [gpt2, resnet])
def test_training_is_bit_identical(build):
    def train(way):
        torch.manual_seed(0)
        model, batch = build()
        optimizer = torch.optim.AdamW(model.parameters())
        with way() as run:
            for _ in range(3):
                optimizer.zero_grad()
                model(**batch).loss.backward()
                optimizer.step()
        return run, [*model.state_dict().values(), *(p.grad for p in model.parameters()), torch.get_rng_state()]

    (_, unchecked), (run, checked) = train(contextlib.nullcontext), train(check)
    assert_clean(run)
    assert all(torch.equal(*pair) for pair in zip(unchecked, checked, strict=True))


def test_a_step_between_two_losses_of_gpt2():
    model, batch = gpt2()
    optimizer = torch.optim.AdamW(model.parameters())
    with failing() as run:
        output = model(**batch)  # <- consumer
        output.loss.backward(retain_graph=True)
        optimizer.step()  # <- mutation
        output.logits.logsumexp(-1).mean().backward()
    finding = the_finding(run, kind="stale_parameter")
    assert finding["tensor"]["names"] == ["model.lm_head.weight", "model.transformer.wte.weight"]
    assert finding["consumer"]["site"]["library"]["where"].endswith("modeling_gpt2.py")
    assert "self.lm_head(" in str(run.report)


def test_a_hook_that_steers_a_layer_of_gpt2():
    def steer(layer, inputs, output):
        inputs[0].mul_(2)  # <- mutation

    model, batch = gpt2()
    model.transformer.h[1].mlp.c_proj.register_forward_hook(steer)
    with failing() as run:
        model(**batch).loss.backward()  # <- consumer
    assert the_finding(run)["consumer"]["module"] == "model.transformer.h.1.mlp.c_proj"


def test_the_residual_add_of_resnet_after_a_layer_that_keeps_its_output():
    model, batch = resnet()
    model.resnet.encoder.stages[1].layers[0].layer.append(torch.nn.Sigmoid())
    with failing() as run:
        model(**batch).loss.backward()  # <- mutation consumer
    (finding,) = findings(run, "error")
    assert_marked(finding, "mutation", "consumer")
    assert finding["mutation"]["site"]["library"]["code"] == "hidden_state += residual"
    assert finding["mutation"]["module"] == "model.resnet.encoder.stages.1.layers.0"
    assert "inside a library" in str(run.report)
