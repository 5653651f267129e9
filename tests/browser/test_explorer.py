"""The explorer in a saved page, with no kernel and no server."""

import re
from xml.etree import ElementTree

import pytest
from playwright.sync_api import expect
from render.samples import BROKEN, GAN, HOSTILE, LAYERS, made_hostile, of_case, of_cell, with_two_fixes
from snapshots import VERIFIED

from inplace_magic import Report


@pytest.fixture
def show(page, tmp_path):
    def open_saved(diagnosis):
        Report(diagnosis).save(tmp_path / "report.html")
        page.goto((tmp_path / "report.html").as_uri())

    return open_saved


@pytest.fixture
def gan(shell, show):
    diagnosis = of_case(shell, GAN)
    show(diagnosis)
    return diagnosis


def node(page, selector):
    return page.locator(f".canvas .node{selector}:visible")


def button(page, name):
    return page.get_by_role("button", name=name, exact=True)


def picture_box(page):
    return page.locator(".picture:visible").bounding_box()


def is_inside(inner, outer):
    return all(
        outer[start] - 1 <= inner[start] and inner[start] + inner[size] <= outer[start] + outer[size] + 1
        for start, size in (("x", "width"), ("y", "height"))
    )


def clipboard(page):
    return page.evaluate("navigator.clipboard.readText()")


@pytest.mark.parametrize("width", [1400, 600])
def test_it_opens_fitted_on_the_cause(page, shell, show, width):
    page.set_viewport_size({"width": width, "height": 900})
    show(of_case(shell, GAN))
    expect(node(page, ".mutated")).to_contain_text("v1 → v2")
    assert is_inside(picture_box(page), page.locator(".canvas").bounding_box())
    assert node(page, ".mutated").locator(".title").bounding_box()["height"] > 12
    assert page.evaluate("document.documentElement.scrollWidth") <= width
    for each in node(page, "").all():
        outline = each.locator(".shape").bounding_box()
        assert all(is_inside(text.bounding_box(), outline) for text in each.locator("text").all())


@pytest.mark.usefixtures("gan")
def test_a_selected_node_shows_its_source_and_leads_to_its_neighbours(page):
    node(page, ".consumer").click()
    inspector = page.locator(".inspector")
    expect(inspector.locator(".running")).to_have_text("self.layers(image)")
    expect(inspector).to_contain_text("called from Cell In[1], line 38")
    expect(inspector).to_contain_text("(its weight) [1, 8, 4, 4] at v1, now v2")
    inspector.locator(".inputs").get_by_role("button").click()
    expect(node(page, ".selected")).to_contain_class("mutated")
    button(page, "Close").click()
    expect(inspector).to_be_hidden()
    expect(page.locator(".step.saved")).to_be_visible()


@pytest.mark.usefixtures("gan")
def test_excerpts_and_nodes_highlight_each_other(page):
    page.locator(".step.overwritten").hover()
    expect(node(page, ".linked")).to_contain_text("model.critic_opt.step()")
    node(page, ".consumer").hover()
    expect(page.locator(".step.linked")).to_contain_class("saved")


@pytest.mark.usefixtures("gan")
def test_the_timeline_replays_the_order(page):
    version = node(page, ".mutated").locator(".version")
    page.locator(".event.saved").click()
    expect(version).to_have_text("v1")
    expect(node(page, ".consumer")).to_contain_class("now")
    expect(node(page, ".write")).to_contain_class("future")
    for _ in range(3):
        page.keyboard.press("ArrowRight")
    expect(version).to_have_text("v2")
    expect(node(page, ".write")).to_contain_class("now")
    expect(node(page, ".future")).to_contain_text(["restorer_loss.backward()"])
    expect(page.locator(".moment")).to_contain_text("self.critic_opt.step()")
    button(page, "Later event").click()
    button(page, "Later event").click()
    expect(version).to_have_text("v1 → v2")
    expect(node(page, ":is(.now, .future)")).to_have_count(0)


@pytest.mark.usefixtures("gan")
def test_search_goes_to_a_view_that_has_the_name(page):
    page.get_by_role("searchbox").fill("Sigmoid")
    expect(button(page, "Whole step")).to_have_attribute("aria-pressed", "true")
    expect(page.locator(".matches")).to_have_text("1 found")
    page.keyboard.press("Enter")
    expect(page.locator(".card-title")).to_have_text("restored")
    assert is_inside(node(page, ".match").bounding_box(), page.locator(".canvas").bounding_box())


@pytest.mark.usefixtures("gan")
def test_pan_zoom_and_fit(page):
    fitted = picture_box(page)
    button(page, "Zoom in").click()
    assert picture_box(page)["width"] == pytest.approx(1.25 * fitted["width"], abs=1)
    button(page, "Fit").click()
    assert picture_box(page) == pytest.approx(fitted, abs=1)
    node(page, ".consumer").hover()
    start = node(page, ".consumer").bounding_box()
    page.mouse.down()
    page.mouse.move(start["x"] + start["width"] / 2 + 80, start["y"] + start["height"] / 2, steps=4)
    page.mouse.up()
    assert picture_box(page)["x"] == pytest.approx(fitted["x"] + 80, abs=2)
    expect(page.locator(".inspector")).to_be_hidden()


@pytest.mark.usefixtures("gan")
def test_the_wheel_scrolls_the_page_unless_ctrl_is_held(page):
    page.set_viewport_size({"width": 1400, "height": 600})
    node(page, ".mutated").hover()
    picture = page.locator(".picture:visible")
    fitted = picture.get_attribute("style")
    page.mouse.wheel(0, 60)
    page.wait_for_function("scrollY > 0")
    assert picture.get_attribute("style") == fitted
    page.keyboard.down("Control")
    page.mouse.wheel(0, -100)
    expect(picture).not_to_have_attribute("style", fitted)


@pytest.mark.usefixtures("gan")
def test_the_keys_walk_the_path(page):
    page.locator(".canvas").focus()
    for key, name in [
        ("ArrowDown", "layers.2"),
        ("ArrowUp", "model.critic.module.layers.2.weight"),
        ("ArrowUp", "model.critic_opt.step()"),
        ("ArrowLeft", "restorer_loss.backward()"),
    ]:
        page.keyboard.press(key)
        expect(page.locator(".card-title")).to_have_text(name)
    page.keyboard.press("Escape")
    expect(page.locator(".inspector")).to_be_hidden()
    page.keyboard.press("/")
    expect(page.get_by_role("searchbox")).to_be_focused()


def test_copy_as_text_and_download(page, gan):
    button(page, "Copy as text").click()
    expect(button(page, "Copied")).to_be_visible()
    assert clipboard(page) == str(Report(gan))
    with page.expect_download() as download:
        button(page, "Download SVG").click()
    svg = ElementTree.parse(download.value.path()).getroot()
    assert ".node.mutated" in svg.find("{http://www.w3.org/2000/svg}style").text
    assert "v1 → v2" in "".join(svg.itertext())


def test_each_fix_has_its_diff_verdict_and_copy_button(page, shell, show):
    show(with_two_fixes(of_cell(shell, BROKEN)))
    expect(page.locator(".diff .added").first).to_have_text("+ y = y + 1")
    expect(page.locator(".verdict.verified")).to_contain_text(VERIFIED)
    expect(page.locator(".verdict.unverified")).to_contain_text("Not tested")
    page.evaluate("delete Navigator.prototype.clipboard")  # as on a server without HTTPS
    expect(page.get_by_role("button", name=re.compile("Replace|Add the fixed"))).to_have_count(0)
    button(page, "Copy the fixed Cell In[1]").click()
    expect(button(page, "Copied")).to_be_visible()
    page.reload()
    assert clipboard(page) == "%%autograd_check\n" + BROKEN.replace("y += 1", "y = y.clone()\ny += 1\t# `${x}`")


def test_a_frame_that_refuses_the_clipboard_gets_the_cell_selected(page, shell):
    diagnosis = of_cell(shell, BROKEN)
    refusal = "<script>delete Navigator.prototype.clipboard; document.execCommand = () => false</script>"
    page.set_content('<iframe sandbox="allow-scripts" width="900" height="900"></iframe>')
    page.locator("iframe").evaluate("(frame, html) => frame.srcdoc = html", refusal + Report(diagnosis).to_html())
    frame = page.frame_locator("iframe")
    button(frame, "Copy the fixed cell").first.dblclick()
    field = frame.get_by_label("The text is selected")
    expect(field).to_be_focused()
    selected = field.evaluate("(field) => field.value.slice(field.selectionStart, field.selectionEnd)")
    assert selected == diagnosis.cells[0].source.replace("y += 1", "y = y + 1")


def test_a_page_with_colabs_functions_gets_the_fixed_cell_and_is_asked_for_room(page, shell):
    """Colab itself cannot run here, so the page only records what the report asks of it."""
    diagnosis = of_cell(shell, BROKEN)
    colab = """<script>added = []; google = {colab: {
      notebook: {addCell: async (...cell) => added.push(cell)},
      output: {setIframeHeight: (height, resizes, options) => (window.room = options.maxHeight)},
    }}</script>"""
    page.set_content(colab + Report(diagnosis).to_html())
    button(page, "Add the fixed cell").first.dblclick()
    expect(page.locator("[data-outcome]:visible")).to_have_attribute("data-outcome", "inserted")
    assert page.evaluate("added") == [[diagnosis.cells[0].source.replace("y += 1", "y = y + 1"), "code"]]
    assert page.evaluate("room") > page.locator(".report").bounding_box()["height"]


def test_a_report_whose_script_runs_before_it_is_in_the_page_comes_to_life(page, shell):
    attach_late = """(html) => {
      const output = document.createElement("div");
      output.innerHTML = html;
      window.eval(output.querySelector("script").text);
      document.body.append(output);
    }"""
    page.evaluate(attach_late, Report(of_cell(shell, BROKEN)).to_html())
    expect(node(page, ".mutated")).to_be_visible()


@pytest.mark.usefixtures("gan")
def test_a_narrow_report_shows_the_card_and_the_whole_search_box(page):
    page.set_viewport_size({"width": 420, "height": 700})
    assert is_inside(page.get_by_role("searchbox").bounding_box(), page.locator(".explorer").bounding_box())
    assert page.get_by_role("searchbox").bounding_box()["width"] >= 90
    node(page, ".mutated").click()
    expect(page.locator(".inspector")).to_be_in_viewport(ratio=0.99)


@pytest.mark.usefixtures("gan")
def test_search_takes_an_index_in_brackets(page):
    page.get_by_role("searchbox").fill("layers[2]")
    expect(node(page, ".consumer")).to_contain_class("match")


def test_switching_between_findings(page, shell, show):
    diagnosis = of_case(shell, "two_bugs_residual_add_and_attention_mask")
    show(diagnosis)
    page.get_by_role("navigation", name="Findings").get_by_role("button").last.click()
    expect(node(page, ".write").locator("title")).to_have_text(diagnosis.findings[1].mutation.site.expression)
    expect(page.locator(".picture:visible")).to_have_attribute("style", re.compile("scale"))
    assert is_inside(picture_box(page), page.locator(".canvas:visible").bounding_box())


@pytest.mark.usefixtures("gan")
def test_it_follows_the_theme_as_it_changes(page):
    title = node(page, ".mutated").locator(".title")
    expect(title).to_have_css("fill", "rgb(31, 35, 40)")
    page.emulate_media(color_scheme="dark")
    expect(title).to_have_css("fill", "rgb(230, 234, 240)")


def test_reports_on_one_page_keep_to_themselves(page, shell):
    first, other = Report(of_case(shell, GAN)).to_html(), Report(of_cell(shell, BROKEN)).to_html()
    page.set_content(first + other + first)
    expect(node(page, ".consumer")).to_have_count(3)
    node(page, ".consumer").last.click()
    expect(page.locator(".inspector:visible")).to_have_count(1)
    expect(page.locator(".inplace-magic").last.locator(".inspector")).to_be_visible()


def test_a_clean_step_can_be_explored(page, shell, show):
    show(of_cell(shell, BROKEN.replace("y += 1", "z = y + 1")))
    page.get_by_role("searchbox").fill("exp")
    node(page, ".op").first.click()
    expect(page.locator(".inspector")).to_contain_text("y = x.exp()")


def test_a_clean_model_opens_on_its_layers_and_search_finds_each_name(page, shell, show):
    show(of_cell(shell, LAYERS))
    node(page, ".layer").last.click()
    expect(page.locator(".inspector")).to_contain_text("gradient norm")
    for query, found in [
        ("layers[1]", "model.layers.1"),
        ("MeanBackward0", "loss"),
        ("stem.weight", "model.stem"),
    ]:
        page.get_by_role("searchbox").fill(query)
        expect(node(page, ".match").locator("title")).to_have_text([found])
    page.get_by_role("searchbox").fill("layers[7].bias")
    button(page, "Whole step").click()
    expect(node(page, ".match")).to_contain_class("fold")


def test_a_tampered_report_stays_text_everywhere(page, shell, show):
    show(made_hostile(with_two_fixes(of_cell(shell, BROKEN))))
    expect(page.locator(".headline")).to_contain_text(HOSTILE)
    for view in page.get_by_role("navigation", name="Views").get_by_role("button").all():
        view.click()
        for _ in node(page, "").all():
            page.locator(".canvas").press("ArrowRight")
            expect(page.locator(".inspector")).to_contain_text(HOSTILE)
    for event in page.locator(".event").all():
        event.click()
    expect(page.locator("img")).to_have_count(0)
