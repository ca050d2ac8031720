import re
from pathlib import Path

import pytest

from assay import Ask, Scenario, Step, Turn, read_scenario, scenariofile, write_scenario
from assay.asks import Content, Format, Tool, ToolCall, ToolChoice
from assay.errors import InputError
from assay.records import Kind

ROOT = Path(__file__).parents[2]
ASK = "ask: {prompt: x, temperature: 0}"


@pytest.fixture
def read(tmp_path):
    def of_text(text, name="scenario.yaml", encoding="utf-8"):
        (tmp_path / name).write_bytes(text.encode(encoding))
        return read_scenario(tmp_path / name)

    return of_text


def test_a_scenario_round_trips(tmp_path):
    turns = [
        Turn("user", (Content("naïve 🙂\r\n"), Content(image_url="data:,"))),
        Turn("assistant", None, "why", (ToolCall("1", "f", "{}"),)),
        Turn("tool", "3", answers_call="1", extra={"Keep-Case": None}),
    ]
    schema = {"properties": {"Max-Tokens": {"type": "integer"}}}
    fields = {
        "tools": (Tool("f", parameters=schema),),
        "tool_choice": ToolChoice.NONE,
        "format": Format(schema),
    }
    first = Step("a", Ask.chat(turns, temperature=0, logit_bias={7: -1e-300}, stop=("\n",), **fields))
    second = Step(
        "b", Ask(prompt=[1, 2], temperature=0), Kind.NATURAL, {"A": [1]}, control="a", expects=("x",)
    )
    scenario = Scenario(steps=(first, second), cold=True, concurrency=2)
    write_scenario(scenario, tmp_path / "saved")
    assert read_scenario(tmp_path / "saved") == scenario
    assert '"format": 1' in (tmp_path / "saved").read_text()


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_as_people_save_it_reads_as_a_clean_one(read, encoding):
    step = Step("a", Ask.chat("Hi", max_tokens=5, stop=("END",)), Kind.CAPPED, expects=("Paris",))
    asked = '{"Turns": [{"Role": "user", "Content": "Hi"}], "Max-Tokens": 5, "stop": "END"}'
    text = f'\r\n{{"Steps": [{{"ID": "a", "Kind": "Capped", "expects": "Paris", "Ask": {asked}}}]}}\r\n\r\n'
    assert read(text, "a.JSON", encoding) == read(text, "a.yml", encoding) == Scenario(steps=(step,))


@pytest.mark.parametrize(
    ("steps", "message"),
    [
        ("", "has no steps"),
        ("{id: a}", "step 1 ('a'): object missing required field `ask`"),
        (f"{{id: a, {ASK}}}, 3", "step 2: expected `object`"),
        (
            "{id: a, ask: {max_token: 3}}",
            "step 1 ('a') has the unknown field 'max_token'. Did you mean `max_tokens`?",
        ),
        ("{id: a, ask: {turns: [{role: []}]}}", "step 1 ('a'), field `ask.turns[0].role`: expected `str`"),
        ("{id: a, ask: {messages: []}}", "unknown field 'messages'. Use one of: turns,"),
        ("{id: a, ask: {}}", "'a' needs either turns or a prompt"),
        (f"{{id: a, {ASK}, at_s: -1}}", "field `at_s`"),
        (f"{{id: a, {ASK}, at_s: 1, At-S: 2}}", "sets `at_s` twice"),
        (f"{{id: a, {ASK}, expects: [007]}}", "field `expects[0]`: expected `str`, got `int`. Put quotes"),
        (f"{{id: a, {ASK}, expects: [' ']}}", "field `expects[0]`"),
        (f"{{id: a, {ASK}, expects: ['-']}}", "expects '-', which every answer holds"),
        (f"{{id: a, {ASK}, expects: x, cancel_after_s: 1}}", "'a' is cancelled"),
        (f"{{id: a, {ASK}}}, {{id: a, {ASK}}}", "'a' has the id of an earlier one"),
        (f"{{id: a, {ASK}, after: a}}", "'a' comes after 'a', which is no earlier step"),
        (f"{{id: a, {ASK}, after_tokens: 2}}", "'a' needs `after`"),
        (f"{{id: a, {ASK}}}, {{id: b, {ASK}, after: a, continues: true}}", "'b' can continue only a chat"),
        (f"{{id: a, {ASK}, control: a}}", "`control` 'a', which is no other step"),
        (f"{{id: a, {ASK}, control: b}}, {{id: b, ask: {{prompt: x}}}}", "need a temperature of 0"),
        (f"{{id: a, {ASK}, control: b}}, {{id: b, {ASK}, cancel_after_s: 1}}", "`control` that is cancelled"),
    ],
)
def test_an_error_names_the_step_and_the_field(read, steps, message):
    with pytest.raises(InputError, match=re.escape(message)):
        read(f"steps: [{steps}]")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"format": 2, "acts": []}', "upgrade"),
        ("[]", "is not a scenario"),
        ("", "is empty"),
        ('{"steps": [', "not valid JSON"),
        ("// a comment\n{}", "not valid JSON"),
        ("{}\n{}", "line 2: a second JSON value"),
        ('{"steps": [{"id": "a", "ask": {"prompt": "x", "top_p": NaN}}]}', "cannot be sent as JSON"),
        ('{"steps": [{"id": "a", "ask": {"prompt": "\\ud800"}}]}', "cannot be sent as JSON"),
        (" " * 999, "over the limit"),
    ],
    ids=lambda value: value[:20],
)
def test_what_is_no_scenario_is_refused(read, monkeypatch, text, message):
    monkeypatch.setattr(scenariofile, "MAX_JSON_BYTES", 500)
    with pytest.raises(InputError, match=message):
        read(text, "scenario.json")


def test_the_page_shows_the_example_as_it_is():
    example = ROOT / "examples" / "scenarios" / "shared-prefix.yaml"
    assert f"```yaml\n{example.read_text()}```" in (ROOT / "docs/reference/scenarios.md").read_text()
    assert [step.id for step in read_scenario(example).steps] == [
        "before",
        "abandoned",
        "beside",
        "follow-up",
    ]


def test_every_field_is_documented():
    page = (ROOT / "docs/reference/formats.md").read_text()
    parts = (Scenario, Step, Ask, Turn, Content, Tool, ToolCall, Format)
    assert [name for part in parts for name in part.__struct_fields__ if f"`{name}`" not in page] == []
