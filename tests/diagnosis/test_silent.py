"""Overwrites that torch does not notice, and the harmless writes that look like them."""

import contextlib
import copy

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from snapshots import assert_reads, message_of
from support import STALE, assert_clean, assert_marked, findings, leaf, mlp, the_finding
from torch import nn
from torch.autograd.graph import allow_mutation_on_saved_tensors, save_on_cpu, saved_tensors_hooks
from torch.utils.checkpoint import checkpoint

from inplace_magic import check
from inplace_magic._compat.torch_private import CAN_PEEK, FUNCTION_APPLY
from inplace_magic._facts import Caveat, Diagnosis, Finding, Site
from inplace_magic._record.recorder import Recorder
from inplace_magic._render.messages.summary import summary
from inplace_magic._render.messages.wording import message_for
from inplace_magic._util.snapshots import Snapshot

SMALL_AND_LARGE = pytest.mark.parametrize("size", [4, 100_000])


def silent(run, route, kind=None):
    finding = the_finding(run, "silent", kind)
    assert (finding["status"], finding["mutation"]["route"]) == ("silent", route)
    assert str(run.report).count("silent[") == 1
    return finding


def between(run):
    (finding,) = findings(run, "silent")
    assert_marked(finding, "consumer")
    assert finding["mutation"]["site"] is None
    return [site["code"].partition("# <- ")[2] for site in finding["mutation"]["between"]]


@pytest.mark.parametrize("optimizer_type", [torch.optim.Adam, torch.optim.AdamW, torch.optim.SGD, torch.optim.Adagrad])
@pytest.mark.parametrize("with_closure", [False, True])
def test_a_fused_step(optimizer_type, with_closure):
    model = mlp()
    optimizer = optimizer_type(model.parameters(), lr=0.1, fused=True)
    with check() as run:
        loss = model(torch.randn(2, 3)).sum()  # <- consumer
        loss.backward(retain_graph=True)
        optimizer.step((lambda: None) if with_closure else None)  # <- mutation
        loss.backward()
    finding = silent(run, "fused", "stale_parameter")
    assert (finding["tensor"]["label"], finding["mutation"]["optimizer"]) == ("model.2.weight", "optimizer")


@pytest.mark.parametrize("overflows", [False, True])
def test_a_fused_step_counts_unless_the_scaler_skips_it(overflows):
    model = mlp()
    optimizer = torch.optim.Adam(model.parameters(), lr=0.1, fused=True)
    scaler = torch.amp.GradScaler("cpu", init_scale=3e38 if overflows else 2.0)
    with check() as run:
        loss = model(torch.randn(2, 3)).sum() * 100
        scaler.scale(loss).backward(retain_graph=True)
        scaler.step(optimizer)
        loss.backward()
    findings(run, "clean" if overflows else "silent")


@pytest.mark.parametrize(("stepped", "outcome"), [("bias", "clean"), ("weight", "silent")])
def test_a_fused_step_of_one_parameter_in_a_shared_storage(stepped, outcome):
    layer = nn.Linear(3, 3)
    nn.utils.vector_to_parameters(torch.randn(12), layer.parameters())
    optimizer = torch.optim.Adam([getattr(layer, stepped)], lr=0.1, fused=True)
    with check() as run:
        loss = layer(leaf(2, 3)).sum()
        loss.backward(retain_graph=True)
        optimizer.step()
        loss.backward()
    findings(run, outcome)


@SMALL_AND_LARGE
def test_one_element_written_through_data(size):
    with check() as run:
        y = leaf(size).sigmoid()  # <- consumer
        y.data[size // 2] = 0.99  # <- mutation
        y.sum().backward()
    silent(run, "data", "activation")


def test_the_measured_error_is_the_true_one():
    x = leaf(5)
    with check() as run:
        y = x.exp()  # <- consumer
        y.data.mul_(3)  # <- mutation
        y.sum().backward()
    assert silent(run, "data")["gradient_error"] == pytest.approx(2)
    assert torch.equal(x.grad, 3 * x.detach().exp())


def test_an_alias_from_before_the_check():
    weight = leaf(3)
    raw = weight.data
    with check() as run:
        loss = weight.pow(2).sum()  # <- consumer
        raw.add_(1)  # <- mutation
        loss.backward()
    silent(run, "data", "stale_parameter")


@pytest.mark.parametrize(
    "update",
    [
        lambda p: setattr(p, "data", p.data - 0.1),  # <- mutation
        lambda p: torch._foreach_mul_([p.data], 0.5),  # <- mutation
        lambda p: torch.add(p.data, 1, out=p.data),  # <- mutation
        lambda p: nn.init.uniform_(p.data),  # <- mutation
        lambda p: p.data.detach()[0].add_(1),  # <- mutation
    ],
)
def test_other_writes_through_data(update):
    weight = leaf(3)
    with check() as run:
        loss = weight.pow(2).sum()  # <- consumer
        update(weight)
        loss.backward()
    the_finding(run, "silent", "stale_parameter")


@pytest.mark.parametrize("is_put_back", [False, True])
def test_parameters_that_move_into_one_vector(is_put_back):
    norm = nn.Sequential(nn.Linear(3, 3), nn.LayerNorm(3))
    vector, originals = nn.utils.parameters_to_vector(norm.parameters()), [p.data.clone() for p in norm.parameters()]
    with check() as run:
        loss = norm(torch.randn(2, 3)).pow(3).sum()  # <- consumer
        nn.utils.vector_to_parameters(vector * 2, norm.parameters())  # <- mutation
        for parameter, original in zip(norm.parameters(), originals * is_put_back, strict=False):
            parameter.data = original
        loss.backward()
    assert_clean(run) if is_put_back else the_finding(run, "silent", "stale_parameter")


def test_a_write_that_changes_nothing_is_not_the_one_blamed():
    weight = leaf(3)
    with check() as run:
        loss = weight.pow(2).sum()  # <- consumer
        weight.data.clamp_(-99, 99)
        weight.data.mul_(2)  # <- mutation
        weight.data.add_(1)
        loss.backward()
    silent(run, "data")


def test_a_bug_in_every_step_is_one_finding():
    weight = leaf(3)
    with check() as run:
        for _ in range(200):
            loss = weight.pow(2).sum()  # <- consumer
            weight.data.add_(0.1)  # <- mutation
            loss.backward()
    silent(run, "data")


def test_a_bug_that_only_starts_late():
    weight = leaf(3)
    with check() as run:
        for step in range(200):
            loss = weight.pow(2).sum()  # <- consumer
            if step == 150:
                weight.data.add_(0.1)  # <- mutation
            loss.backward()
            weight.data.sub_(0.001 * weight.grad)
    assert silent(run, "data")["consumer"]["site"]["visit"] == 151


def test_an_array_that_a_tensor_was_made_from():
    array = np.ones(3, dtype=np.float32)
    with check() as run:
        loss = (leaf(3) * torch.from_numpy(array)).sum()  # <- consumer
        loss = loss + 1  # <- intact
        array += 1
        loss = loss + 2  # <- changed
        loss.backward()
    assert between(run) == ["intact", "changed"]


@SMALL_AND_LARGE
@pytest.mark.parametrize("export", [torch.Tensor.numpy, np.asarray])
def test_an_array_that_was_made_from_a_tensor(size, export):
    with check() as run:
        y = leaf(size).sigmoid()  # <- consumer
        array = export(y.detach())  # <- intact
        array[1] = 0.99
        y.sum().backward()  # <- changed
    assert between(run) == ["intact", "changed"]


def test_an_array_that_is_refilled_in_a_loop_goes_by_its_own_name():
    weight, observation, losses = leaf(3), np.zeros(3, dtype=np.float32), []
    with check() as run:
        for step in range(2):
            observation[:] = step + 1
            losses.append((weight * torch.as_tensor(observation)).sum())
        sum(losses).backward()
    assert findings(run, "silent")[0]["tensor"]["label"] == "observation"
    assert_reads(message_of(run.report).excerpts[1].notes[1], """and before that line ran again""")


@pytest.mark.parametrize("column", [1, 2])
def test_a_column_of_a_large_array(column):
    array = np.ones((1_000, 100, 4), dtype=np.float32)
    array[0, :, 0] = np.nan
    with check() as run:
        scaled = leaf(4) + torch.from_numpy(array)[:, 2]
        loss = (leaf(3) * torch.from_numpy(array)[:, 1, 1:]).sum() + scaled.sum()  # <- consumer
        array[5, column] = 2
        loss.backward()
    if column == 1:
        between(run)
    else:
        assert_clean(run)


@pytest.mark.parametrize("requires_grad", [False, True])
def test_a_loop_over_columns_does_not_read_the_whole_array_for_each(monkeypatch, requires_grad):
    take, read = Snapshot.take, []
    monkeypatch.setattr(Snapshot, "take", lambda *where: read.append(len(where[-1])) or take(*where))
    sequences, model = torch.from_numpy(np.ones((400, 50, 3), dtype=np.float32)).requires_grad_(requires_grad), mlp()
    with check() as run:
        sum(model(sequences[:, step]).sum() for step in range(50)).backward()
    assert_clean(run)
    assert sum(read) <= 3 * sequences.numel()


@pytest.mark.parametrize(
    "update",
    [
        lambda table, rows: table.data.__setitem__(rows, 1.0),
        lambda table, rows: table.data.index_fill_(0, rows, 1.0),
        lambda table, rows: table.data.__setitem__((slice(None), 0), 1.0),
    ],
)
@pytest.mark.parametrize("is_saved", [False, True])
@pytest.mark.parametrize("learns", [False, True])
def test_rows_of_a_large_table_cost_a_snapshot_only_if_it_is_saved(update, is_saved, learns):
    table, rows = torch.randn(10_000, 4, requires_grad=learns), torch.tensor([1, 5])
    with check() as run:
        scale = leaf(4)
        loss = (scale * table).sum() if is_saved else (scale * table[rows]).sum()  # <- consumer
        update(table, rows)
        loss.backward()
    (write,) = Recorder.log.find(table.untyped_storage()).escapes.writes
    assert (write.snapshot is not None) == is_saved
    findings(run, "silent" if is_saved else "clean")


def test_an_alias_that_was_taken_before_the_save():
    weight = leaf(3)
    with check() as run:
        raw = weight.data
        for step in range(3):
            loss = weight.pow(2).sum()  # <- consumer
            raw.clamp_(-99, 99)
            if step == 2:
                raw.add_(1)  # <- mutation
            loss.backward()
    silent(run, "data")


def test_a_weight_that_was_saved_while_it_was_frozen():
    weight = torch.randn(3)
    with check() as run:
        for step in range(3):
            loss = (leaf(3) * weight.requires_grad_(False)).sum()  # <- consumer
            weight.requires_grad_()
            weight.data.clamp_(-99, 99)
            if step == 2:
                weight.data.add_(1)  # <- mutation
            loss.backward()
    silent(run, "data")


@pytest.mark.parametrize("export", [lambda y: y.numpy(), lambda y: y.data], ids=["numpy", "data"])
def test_an_alias_that_a_custom_function_took_before_it_saved(export):
    aliases = []

    class Exp(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            y = x.exp()
            aliases.append(export(y))
            ctx.save_for_backward(y)
            return y

        @staticmethod
        def backward(ctx, gradient):
            return gradient * ctx.saved_tensors[0]

    with check() as run:
        for step in range(3):
            y = Exp.apply(leaf(3))
            if step == 2:
                aliases[-1][0] = 9
            y.backward(torch.ones(3))
    assert len(findings(run, "silent")) == 1


def test_an_array_that_was_made_before_the_save_and_written_late():
    with check() as run:
        for step in range(50):
            scale = torch.ones(3) * 2
            array = scale.detach().numpy()
            loss = (leaf(3) * scale).sum()  # <- consumer
            if step == 40:
                array[0] = 9
            loss.backward()
    (finding,) = findings(run, "silent")
    assert_marked(finding, "consumer")


def test_an_array_of_indices():
    rows = np.array([0, 1])
    with check() as run:
        picked = leaf(3)[torch.from_numpy(rows)]  # <- consumer
        rows[1] = 2
        picked.sum().backward()
    between(run)


@pytest.mark.xfail(FUNCTION_APPLY is None, reason="the arguments of `apply` cannot be seen", strict=True)
def test_an_array_that_a_custom_function_saved():
    class Scale(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x, factor):
            ctx.save_for_backward(factor)
            return x * factor

        @staticmethod
        def backward(ctx, gradient):
            return gradient * ctx.saved_tensors[0], None

    array = np.ones(3, dtype=np.float32)
    with check() as run:
        y = Scale.apply(leaf(3), torch.from_numpy(array))  # <- consumer
        array *= 2
        y.sum().backward()
    between(run)


def test_save_on_cpu():
    with check() as run:
        with save_on_cpu():
            y = leaf(3).sigmoid()  # <- consumer
        y *= 2  # <- mutation
        y.sum().backward()
    assert silent(run, "hooks", "activation")["tensor"]["label"] == "y"


def test_a_write_through_data_to_what_a_hook_has_detached():
    weight = leaf(3)
    with check() as run:
        for step in range(3):
            with saved_tensors_hooks(torch.Tensor.detach, lambda x: x):
                loss = weight.dot(weight)  # <- consumer
            weight.data.clamp_(-99, 99)
            if step == 2:
                weight.data.add_(1)  # <- mutation
            loss.backward()
    assert_marked(findings(run, "silent")[0], "mutation")


def test_a_write_within_a_checkpoint():
    def block(x):
        y = x.sigmoid()  # <- consumer
        y *= 2  # <- mutation
        return y.sin()

    with check() as run:
        checkpoint(block, leaf(3), use_reentrant=False).sum().backward()
    silent(run, "hooks", "activation")


def test_a_step_between_a_checkpoint_and_its_backward():
    model = mlp()
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    model(torch.randn(2, 3)).sum().backward()
    with check() as run:
        loss = checkpoint(model, torch.randn(2, 3), use_reentrant=False).sum()  # <- consumer
        optimizer.step()  # <- mutation
        loss.backward()
    assert silent(run, "hooks", "stale_parameter")["tensor"]["label"] == "model.2.weight"


def test_batch_norm_statistics_saved_in_eval_mode():
    norm = nn.BatchNorm1d(3)
    with check() as run:
        loss = norm.eval()(leaf(4, 3)).pow(2).sum()  # <- consumer
        norm.train()(5 * torch.randn(4, 3))  # <- mutation
        loss.backward()
    assert silent(run, "batch_norm", "buffer")["tensor"]["label"].startswith("norm.running_")


def test_an_error_that_the_program_swallows():
    with check() as run:
        for _ in range(3):
            y = leaf(3).exp()  # <- consumer
            y += 1  # <- mutation
            try:
                y.sum().backward()
            except RuntimeError:
                continue
    assert the_finding(run, "silent")["status"] == "caught"
    assert_reads(
        message_of(run.report).headline,
        """\
`y += 1` changed `y` while the backward pass still needed the old value. Torch raised an error, but
your code caught it""",
    )


def test_strict_raises_before_the_wrong_gradient_is_used():
    steps = []
    with pytest.raises(RuntimeError, match=r"strict.*y\.data\.mul_"), check(strict=True) as run:
        y = leaf(3).exp()  # <- consumer
        y.data.mul_(2)  # <- mutation
        y.sum().backward()
        steps.append(1)
    silent(run, "data")
    assert not steps


def test_strict_raises_at_the_end_for_a_swallowed_error():
    with pytest.raises(RuntimeError, match="strict"), check(strict=True):
        y = leaf(3).exp()
        y += 1
        with pytest.raises(RuntimeError):
            y.sum().backward()


class TestHarmless:
    @SMALL_AND_LARGE
    def test_a_disjoint_region(self, size):
        with check(strict=True) as run:
            grid = torch.randn(size, 2)
            loss = (leaf(size) * grid[:, 0]).sum() + (leaf(2) * grid[0]).sum()
            grid.data[1:, 1] = 7
            grid.data[torch.tensor([1, 2]), 1] = 8
            loss.backward()
        assert_clean(run)

    @SMALL_AND_LARGE
    def test_a_write_undone_up_to_rounding(self, size):
        weight, noise = leaf(size), torch.randn(size)
        with check() as run:
            loss = weight.pow(2).sum()
            weight.data.add_(noise)
            weight.data.sub_(noise)
            loss.backward()
        assert_clean(run)

    @pytest.mark.parametrize("swap_in", [lambda p: p.data.zero_(), lambda p: setattr(p, "data", torch.zeros(3))])
    @pytest.mark.parametrize("swap_out", [lambda p, old: p.data.copy_(old), lambda p, old: setattr(p, "data", old)])
    def test_weights_swapped_and_restored(self, swap_in, swap_out):
        weight = leaf(3)
        with check() as run:
            loss, backup = weight.pow(2).sum(), weight.data.clone()
            swap_in(weight)
            swap_out(weight, backup)
            loss.backward()
        assert_clean(run)

    def test_new_data_for_a_weight_that_was_saved_as_a_view(self):
        model = mlp()
        with check() as run:
            loss = model(torch.randn(2, 3)).sum()
            model[2].weight.data = model[2].weight.data * 2
            loss.backward()
        assert_clean(run)

    def test_saves_whose_values_the_gradient_does_not_use(self):
        conv, norm = nn.Conv1d(1, 1, 1), nn.LayerNorm(3)
        with check() as run:
            scores = norm(conv(torch.randn(2, 1, 3)))
            active = scores.relu()
            loss = scores.gather(2, torch.zeros(2, 1, 1, dtype=torch.long)).sum() + active.sum()
            for tensor in (conv.weight, norm.bias, scores):
                tensor.data.add_(1)
            active.data.mul_(2)
            loss.backward()
        assert_clean(run)

    def test_a_fused_step_of_a_first_layer(self):
        conv = nn.Conv1d(1, 1, 1)
        optimizer = torch.optim.Adam(conv.parameters(), fused=True)
        with check() as run:
            loss = conv(torch.randn(2, 1, 3)).sum()
            loss.backward(retain_graph=True)
            optimizer.step()
            loss.backward()
        assert_clean(run)

    def test_a_save_that_only_an_unwanted_gradient_needs(self):
        a, b = leaf(3), leaf(3)
        with check() as run:
            loss = (a * b).sum()
            a.data.zero_()
            loss.backward(inputs=[a])
        assert_clean(run)

    def test_a_custom_function_that_writes_before_it_saves(self):
        class Clipped(torch.autograd.Function):
            @staticmethod
            def forward(ctx, x):
                y = x * 2
                y.data.clamp_(-1, 1)
                y.numpy()[0] = 0
                x.data.clamp_(-0.1, 0.1)
                ctx.save_for_backward(x, y)
                return y

            @staticmethod
            def backward(ctx, gradient):
                return gradient * sum(ctx.saved_tensors)

        with check() as run:
            Clipped.apply(leaf(3)).sum().backward()
        assert_clean(run)

    def test_a_custom_function_that_fills_its_input_through_numpy_before_it_saves(self):
        class Filled(torch.autograd.Function):
            @staticmethod
            def forward(ctx, x, scratch):
                scratch.numpy()[:] = x.detach().numpy()
                ctx.save_for_backward(scratch)
                return x.clone()

            @staticmethod
            def backward(ctx, gradient):
                return gradient * ctx.saved_tensors[0], None

        with check() as run:
            Filled.apply(leaf(3), torch.from_numpy(np.zeros(3, dtype=np.float32))).sum().backward()
        assert_clean(run)

    def test_an_array_refilled_between_steps_and_another_only_read(self):
        array, model = np.zeros((2, 3), dtype=np.float32), mlp()
        batch = torch.from_numpy(array)
        with check() as run:
            for step in range(3):
                array[:] = step
                output = model(batch).sigmoid()
                output.detach().numpy().mean()
                output.sum().backward()
        assert_clean(run)

    def test_rows_of_an_array_filled_as_they_are_needed(self):
        array, model, loss = np.zeros((4, 3), dtype=np.float32), mlp(), 0
        with check() as run:
            for step in range(4):
                array[step] = step + 1
                loss = loss + model(torch.from_numpy(array)[step]).sum()
            loss.backward()
        assert_clean(run)

    @pytest.mark.parametrize(
        "copying", [allow_mutation_on_saved_tensors, lambda: saved_tensors_hooks(torch.clone, lambda x: x)]
    )
    def test_hooks_that_keep_a_copy(self, copying):
        with check() as run, copying():
            y = leaf(3).exp()
            y.mul_(2)
            y.sum().backward()
        assert_clean(run)

    def test_a_checkpoint_whose_output_is_overwritten_outside(self):
        with check() as run:
            y = checkpoint(torch.sigmoid, leaf(3), use_reentrant=False)
            y *= 2
            y.sum().backward()
        assert_clean(run)

    @pytest.mark.parametrize("reentrant", [False, True])
    def test_training_a_checkpointed_block(self, reentrant):
        block = nn.Sequential(nn.Linear(3, 3), nn.BatchNorm1d(3), nn.ReLU(inplace=True), nn.Linear(3, 3))
        optimizer = torch.optim.Adam(block.parameters(), fused=True)
        with check() as run:
            for _ in range(3):
                checkpoint(
                    block, checkpoint(block, leaf(4, 3), use_reentrant=reentrant), use_reentrant=reentrant
                ).sum().backward()
                optimizer.step()
        assert_clean(run)

    def test_instance_and_spectral_norm_called_twice(self):
        model = nn.Sequential(
            nn.utils.spectral_norm(nn.Conv1d(2, 2, 1)), nn.InstanceNorm1d(2, track_running_stats=True)
        )
        average = copy.deepcopy(model)
        with check() as run:
            loss = F.mse_loss(model(leaf(2, 2, 5)), model(leaf(2, 2, 5)))
            for slow, fast in zip(average.parameters(), model.parameters(), strict=True):
                slow.data.lerp_(fast.data, 0.1)
            loss.backward()
        assert_clean(run)


@pytest.mark.parametrize("hooks", [contextlib.nullcontext, save_on_cpu])
@pytest.mark.parametrize(
    ("formula", "verdict"),
    [
        (lambda gradient, weight: gradient.view_as(weight), "right"),
        (lambda gradient, weight: gradient * weight.sign() + torch.rand_like(weight), "right"),
        (lambda gradient, weight: gradient * (weight.abs() <= 1), "wrong"),
        (lambda gradient, weight: gradient.masked_fill_(weight.abs() > 1, 0), "wrong"),
        (lambda gradient, weight: gradient * weight.max().item(), "unknown"),
        (lambda gradient, weight: gradient * torch.from_numpy(np.sign(weight.detach().numpy())), "unknown"),
    ],
)
def test_a_custom_function_is_judged_by_its_one_backward(formula, verdict, hooks):
    calls = []

    class Sign(torch.autograd.Function):
        @staticmethod
        def forward(ctx, weight):
            ctx.save_for_backward(weight)
            return weight.sign()

        @staticmethod
        def backward(ctx, gradient):
            calls.append(1)
            return formula(gradient, *ctx.saved_tensors)

    def train():
        torch.manual_seed(0)
        weight = torch.tensor([0.5, 3.0], requires_grad=True)
        with hooks():
            loss = Sign.apply(weight).square().sum()
        weight.data.clamp_(-1, 1)
        loss.backward()
        return weight.grad.tolist(), torch.rand(1).item()

    with check() as run:
        checked = train()
    assert len(calls) == 1
    assert checked == train()
    found = findings(run, "clean" if verdict == "right" else "silent")
    assert [finding["unconfirmed"] for finding in found] == {"right": [], "wrong": [False], "unknown": [True]}[verdict]


def test_a_later_call_of_a_function_overwrites_what_an_earlier_one_saved():
    class Square(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            workspace.data.copy_(x)  # <- mutation
            ctx.save_for_backward(workspace)
            return x * x

        @staticmethod
        def backward(ctx, gradient):
            return 2 * gradient * ctx.saved_tensors[0]

    workspace = torch.zeros(3)
    with check() as run:
        sum(Square.apply(leaf(3)).sum() for _ in range(2)).backward()  # <- consumer
    silent(run, "data")


@pytest.mark.parametrize(("op", "error"), [(torch.exp, 2), (torch.relu, None)])
def test_a_save_under_hooks_is_measured_and_unpacked_once(op, error):
    unpacked = []
    with check() as run:
        with saved_tensors_hooks(torch.Tensor.detach, lambda x: unpacked.append(1) or x):
            y = op(leaf(9))  # <- consumer
        y *= 3  # <- mutation
        y.sum().backward()
    assert len(unpacked) == 1
    if error:
        assert silent(run, "hooks")["gradient_error"] == pytest.approx(error)
    else:
        assert_clean(run)


@pytest.mark.skipif(torch.__version__ < "2.8", reason="torch does not show the hooks that are active")
@pytest.mark.parametrize("keep_going", [False, True])
def test_hooks_that_were_entered_before_the_check(keep_going):
    with save_on_cpu():
        with check(keep_going=keep_going) as run:
            y = leaf(3).sigmoid()  # <- consumer
            y *= 2  # <- mutation
            y.sum().backward()
        leaf(3).exp().add_(1).sum().backward()  # the hooks still switch torch's check off
    silent(run, "hooks")
    with pytest.raises(RuntimeError, match=STALE):
        leaf(3).exp().add_(1).sum().backward()


@pytest.mark.skipif(not CAN_PEEK, reason="torch does not show a save's hooks")
@pytest.mark.parametrize("writes", [False, True])
def test_the_all_clear_names_saves_that_hooks_packed_before_the_check(writes):
    with save_on_cpu():
        y = leaf(3).sigmoid()
    with check() as run:
        (y.mul_(2) if writes else y).sum().backward()
    assert [caveat["reason"] for caveat in run.report.to_dict()["caveats"]] == ["unwatched_hooks"] * writes


@pytest.mark.parametrize("is_used_afterwards", [False, True])
@pytest.mark.parametrize("change", [lambda h: setattr(h, "data", h.data * 2), lambda h: h.data.mul_(2)])
def test_the_all_clear_names_a_result_that_was_changed_through_data(change, is_used_afterwards):
    with check() as run:
        h = leaf(3) + 1
        early = h.sum()
        change(h)
        (h.sum() if is_used_afterwards else early).backward()
    findings(run, "clean")
    assert [caveat["reason"] for caveat in run.report.to_dict()["caveats"]] == ["hidden_write"] * is_used_afterwards


def test_no_edit_drops_a_change_that_numpy_makes_to_a_weight():
    layer = torch.nn.Linear(3, 1)
    with check() as run:
        loss = layer(leaf(3)).sum()
        weights = layer.weight.detach().numpy()
        weights[:, :2] = 0
        loss.backward()
    (finding,) = findings(run, "silent")
    assert [edit for fix in finding["fixes"] for edit in fix["edits"] if "numpy" in edit["old"]] == []


def test_the_words_for_what_was_not_checked_or_not_measured():
    site = Site(where="train.py", line=3, code="h.data *= 2")
    caveats = (Caveat("hidden_write", site), Caveat("unwatched_hooks"))
    assert_reads(
        summary(Diagnosis("clean", caveats=caveats)),
        """\
autograd_check: OK, no overwritten values in 0 backward passes. No optimizer stepped. Not checked:
line N of train.py (`h.data *= 2`) changes a result through `.data`. The backward pass ignores that
change, so the gradients can be wrong. If you did not intend that, make the change without `.data`.
Not checked: tensors that were saved before the check began, under checkpointing, `save_on_cpu` or
similar hooks. To check those tensors, run the forward pass inside the check.""",
    )
    finding = Finding("activation", "silent", unconfirmed=True)
    assert_reads(
        message_for(finding, Diagnosis("silent")).headline,
        """\
a tensor was changed in place while the backward pass still needed the old value. Torch did not
notice, and the gradients may be wrong""",
    )


@pytest.mark.parametrize(("op", "outcome"), [(torch.Tensor.mul_, "silent"), (torch.Tensor.add_, "clean")])
@pytest.mark.parametrize("change", [lambda scale: scale.data.fill_(5), lambda scale: setattr(scale, "data", scale + 1)])
def test_an_argument_of_an_in_place_op_on_a_view(change, op, outcome):
    scale = torch.rand(2)
    with check() as run:
        h = leaf(3) * 2
        op(h[:2], scale)  # <- consumer
        change(scale)
        h.sum().backward()
    for finding in findings(run, outcome):
        assert_marked(finding, "consumer")
        assert finding["tensor"]["label"] == "scale"


@pytest.mark.parametrize(
    ("stepped", "unconfirmed"), [("2.weight", [False]), ("0.bias", [True]), ("2.bias", [])], ids=str
)
@pytest.mark.parametrize("reentrant", [False, True])
def test_a_step_before_a_checkpoint_recomputes(stepped, unconfirmed, reentrant):
    model = mlp()
    optimizer = torch.optim.SGD([model.get_parameter(stepped)], lr=0.1)
    model(torch.randn(8, 3)).sum().backward()
    with check() as run:
        loss = checkpoint(model, leaf(8, 3), use_reentrant=reentrant).sum()  # <- consumer
        optimizer.step()  # <- mutation
        loss.backward()
    found = findings(run, "silent" if unconfirmed else "clean")
    assert [finding["unconfirmed"] for finding in found] == unconfirmed
    for finding in found:
        assert_marked(finding, "consumer", "mutation")
        assert finding["tensor"]["label"] == f"model.{stepped}"
        assert not (reentrant and finding["fixes"])


def test_a_step_after_a_reentrant_checkpoints_backward_takes_no_snapshot():
    layer = nn.Linear(3, 3)
    optimizer = torch.optim.SGD(layer.parameters(), lr=0.1)
    with check():
        loss = checkpoint(layer, leaf(2, 3), use_reentrant=True).sum()
        loss.backward()
        optimizer.step()
    assert Recorder.log.find(layer.weight.untyped_storage()).escapes is None


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.int64, torch.bool])
def test_values_that_trade_places_in_a_large_tensor(dtype):
    rows = torch.zeros(10_000, 2, dtype=dtype)
    rows[:, 0] = 1
    with check() as run:
        loss = (leaf(2) * rows).sum()  # <- consumer
        rows.data[7] = torch.tensor([0, 1])  # <- mutation
        loss.backward()
    silent(run, "data")


@pytest.mark.parametrize("is_exported_before", [False, True])
def test_an_array_of_a_large_weight(is_exported_before):
    layer = nn.Linear(200, 200)
    array = layer.weight.detach().numpy() if is_exported_before else None
    with check() as run:
        loss = layer(leaf(2, 200)).sum()  # <- consumer
        array = array if is_exported_before else layer.weight.detach().numpy()
        array[np.abs(array) < 0.05] = 0
        loss.backward()
    between(run)


@pytest.mark.parametrize("is_read_already", [False, True])
@pytest.mark.parametrize("through_numpy", [False, True])
def test_a_write_by_a_backward_hook(through_numpy, is_read_already):
    scale = torch.rand(3)
    alias = scale.numpy() if through_numpy else scale.data

    def overwrite(gradient):
        alias[0] = 9

    with check() as run:
        for step in range(3):
            x = leaf(3) + 1
            y = x * scale  # <- consumer
            if step == 2:
                (x if is_read_already else y).register_hook(overwrite)
            y.sum().backward()
    for finding in findings(run, "clean" if is_read_already else "silent"):
        assert_marked(finding, "consumer")
