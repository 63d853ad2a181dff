"""The LLM nodes against stand-ins that answer and refuse as each vendor documents."""

import json

import jsonschema_rs
import pytest

from dagy.nodes import ExecutionContext
from dagy.nodes.builtin.llm.providers import PROVIDERS
from tests.support.http_mock import Reply
from tests.support.language_models import KEY, FakeModel, events, refusal, streamed
from tests.support.nodes import attempt, failure_of, logged_by, outputs_of
from tests.support.services import require_module

require_module("pydantic_ai")

WEATHER = {"name": "weather", "parameters": {"type": "object", "properties": {"city": {"type": "string"}}}}
OSLO = [("weather", {"city": "Oslo"})]
ROWS = {"labels": ["a", "b"], "allow_failed_rows": True, "request_retries": 0}
ORDER = {
    "type": "object",
    "properties": {"part": {"$ref": "#/definitions/part"}, "note": {"type": "string", "minLength": 2}},
    "required": ["part"],
    "definitions": {
        "part": {"type": "object", "properties": {"id": {"type": "integer"}}, "required": ["id"]}
    },
}


@pytest.fixture(params=[True, False], ids=["streamed", "whole"])
def model(request, http_mock):
    """Asked for a stream, some servers send one piece."""
    model = FakeModel(http_mock, "openai")
    model.streams = request.param
    return model


def chat(config, **more):
    return outputs_of("llm_chat", config | {"prompt": "Hi"} | more)


def two_turns(config):
    first = chat(config, tools=[WEATHER])
    [call] = first["tool_calls_out"]
    assert call.keys() == {"id", "name", "arguments"}
    stored = json.loads(json.dumps(first["messages_out"]))
    result = {"role": "tool", "tool_call_id": call["id"], "content": "3 degrees"}
    return chat(config, tools=[WEATHER], prompt="", messages=[*stored, result])["data_out"]


def serve(http_mock, path, respond):
    http_mock.on(path, lambda r: streamed(respond(r)) if r.json().get("stream") else respond(r))


NO_CREDIT = "Your credit balance is too low to access the Anthropic API."
GEMINI_KEY = {
    "code": 400,
    "message": "API key not valid. Please pass a valid API key.",
    "status": "INVALID_ARGUMENT",
}


@pytest.mark.parametrize(
    ("provider", "reply", "cause"),
    [
        ("anthropic", refusal(400, NO_CREDIT, type="invalid_request_error"), "quota is spent"),
        ("openai", Reply(400, json=[{"error": GEMINI_KEY}]), "400: API key not valid"),
        ("openai", refusal(400, "User location is not supported."), "no row is at fault"),
        ("openai", refusal(400, "This model's maximum context length is 8 tokens."), "no row is at fault"),
    ],
)
def test_a_400_that_any_text_would_get_is_not_a_bad_row(http_mock, provider, reply, cause):
    model = FakeModel(http_mock, provider)
    model.says(reply)
    error = failure_of("llm_classify", model.config | ROWS, data_in=["one", "two", "three"])
    assert (cause in str(error), error.retryable) == (True, False)


@pytest.mark.parametrize("words", ["maximum context length is 8 tokens", "Content Exists Risk"])
def test_a_400_for_one_text_is_a_bad_row(http_mock, words):
    model = FakeModel(http_mock, "openai")
    model.says(lambda text: refusal(400, words) if text == "two" else "a")
    outputs = outputs_of("llm_classify", model.config | ROWS, data_in=["one", "two", "three"])
    assert outputs["data_out"] == ["a", None, "a"]


@pytest.mark.parametrize("reason", ["error", "insufficient_system_resource", "abort"])
def test_a_reply_with_an_unknown_ending_is_paid_for_but_never_taken_as_whole(model, reason):
    half = model.reply("The answer i")
    half.json["choices"][0]["finish_reason"] = reason
    model.says(half, "The answer is 4.")
    config, context = model.config | {"prompt": "Hi"}, ExecutionContext()

    assert attempt("llm_chat", config, context).exception.retryable
    assert attempt("llm_chat", config, context).outputs["data_out"] == "The answer is 4."
    assert context.usage["input_tokens"] == 20


@pytest.mark.parametrize(("reason", "meant"), [("eos", "stop"), ("model_length", "length")])
def test_other_words_for_a_known_ending_are_understood(model, reason, meant):
    reply = model.reply("Text")
    reply.json["choices"][0]["finish_reason"] = reason
    model.says(reply)
    assert chat(model.config)["metadata_out"]["finish_reason"] == meant


@pytest.mark.parametrize(("code", "retryable"), [(502, True), (429, True), (402, False)])
def test_openrouters_error_inside_a_200_counts_as_that_error(model, code, retryable):
    error = {"code": code, "message": "The provider failed"}
    late = model.reply("Half")
    late.json["choices"][0] |= {"finish_reason": "error", "error": error}
    for reply in (Reply(json={"error": error}), late):
        model.says(reply)
        failure = failure_of("llm_chat", model.config | {"prompt": "Hi"})
        assert ("The provider failed" in str(failure), failure.retryable) == (True, retryable)


@pytest.mark.parametrize("provider", ["openai", "anthropic"])
def test_a_stream_that_stops_short_is_retried(http_mock, provider):
    model = FakeModel(http_mock, provider)
    reply = streamed(model.reply("One two three"))
    reply.body = reply.body[: reply.body.rindex("\n\n", 0, reply.body.index("three")) + 2]
    model.says(reply)
    assert failure_of("llm_chat", model.config | {"prompt": "Hi"}).retryable


def test_a_server_that_refuses_to_stream_is_asked_for_one_piece(http_mock):
    model = FakeModel(http_mock, "openai")
    model.says(refusal(400, "Your organization must be verified to stream this model."), "Fine.")
    assert chat(model.config)["data_out"] == chat(model.config, stream=False)["data_out"] == "Fine."
    assert [bool(request.get("stream")) for request in model.requests] == [True, False, False]


def responses_api(request):
    """OpenAI's Responses API with `store: false`: a call's reasoning must come back with its result."""
    body = request.json()
    assert body["store"] is False and "reasoning_effort" not in body
    kinds = {item.get("type"): item for item in body["input"]}
    if "function_call_output" not in kinds:
        call = {
            "type": "function_call",
            "id": "fc_1",
            "call_id": "call_1",
            "name": "weather",
            "arguments": "{}",
        }
        output = [{"type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": "sealed"}, call]
    elif kinds.get("reasoning", {}).get("encrypted_content") != "sealed":
        return refusal(400, "Item 'fc_1' was provided without its required 'reasoning' item")
    else:
        text = {"type": "output_text", "text": f"Cold, by {body['model']}.", "annotations": []}
        output = [{"type": "message", "id": "msg_1", "role": "assistant", "content": [text]}]
    details = {"input_tokens_details": {"cached_tokens": 0}, "output_tokens_details": {"reasoning_tokens": 2}}
    usage = {"input_tokens": 9, "output_tokens": 4, "total_tokens": 13, **details}
    done = {
        "id": "resp_1",
        "object": "response",
        "created_at": 1,
        "model": body["model"],
        "status": "completed",
    }
    if not body.get("stream"):
        return Reply(json=done | {"output": output, "usage": usage})
    steps = [{"type": "response.created", "response": done | {"status": "in_progress", "output": []}}]
    for n, item in enumerate(output):
        steps.append(
            {"type": "response.output_item.added", "output_index": n, "item": item | {"content": []}}
        )
        for part in item.get("content", ()):
            place = {"item_id": item["id"], "output_index": n, "content_index": 0}
            steps.append({"type": "response.output_text.delta", "delta": part["text"], **place})
        steps.append({"type": "response.output_item.done", "output_index": n, "item": item})
    return events(
        *steps, {"type": "response.completed", "response": done | {"output": output, "usage": usage}}
    )


USE_RESPONSES = refusal(
    400, "Function tools with reasoning_effort are not supported in /v1/chat/completions. Use /v1/responses."
)


@pytest.mark.parametrize("stream", [True, False])
def test_tools_go_to_openais_reasoning_models_by_the_responses_api(http_mock, monkeypatch, stream):
    monkeypatch.setattr(PROVIDERS["openai"], "home", f"{http_mock.url}/v1")
    http_mock.on("/v1/responses", responses_api)
    config = {"api_key": KEY, "stream": stream, "extra_body": {"reasoning_effort": "low"}}

    assert two_turns(config) == "Cold, by gpt-5.4-mini."
    assert [request.json()["reasoning"]["effort"] for request in http_mock.requests] == ["low", "low"]


def test_a_proxy_that_asks_for_the_responses_api_gets_it(http_mock):
    http_mock.on("/v1/chat/completions", USE_RESPONSES)
    http_mock.on("/v1/responses", responses_api)
    assert two_turns({"base_url": f"{http_mock.url}/v1", "model": "ours"}) == "Cold, by ours."


@pytest.mark.parametrize("end", ["", "/chat/completions"])
def test_azure_gets_its_api_version_its_key_and_the_newer_limit(http_mock, end):
    def azure(request):
        if request.query != {"api-version": "2025-04-01-preview"} or request.headers["api-key"] != KEY:
            return refusal(404, "Resource not found")
        if "max_tokens" in request.json():
            return refusal(400, "Unsupported parameter: 'max_tokens'.")
        return USE_RESPONSES if "tools" in request.json() else FakeModel(http_mock, "openai").reply("Fine.")

    serve(http_mock, "/openai/deployments/main/chat/completions", azure)
    http_mock.on("/openai/v1/responses", responses_api)
    url = f"{http_mock.url}/openai/deployments/main{end}?api-version=2025-04-01-preview"
    config = {"base_url": url, "api_key": KEY, "model": "any", "max_tokens": 50}

    assert chat(config)["data_out"] == "Fine."
    assert http_mock.requests[0].json()["max_completion_tokens"] == 50
    assert two_turns(config) == "Cold, by main."


def test_a_server_that_names_the_newer_limit_gets_it(model):
    model.says(refusal(400, "'max_tokens' is not supported. Use 'max_completion_tokens' instead."), "Fine.")
    chat(model.config, max_tokens=5)
    assert model.requests[1]["max_completion_tokens"] == 5


def test_gemini_gets_its_thought_signature_back(model):
    signature = {"google": {"thought_signature": "c2ln"}}
    call = model.reply(calls=OSLO)
    call.json["choices"][0]["message"]["tool_calls"][0]["extra_content"] = signature
    model.says(call, "Cold.")
    assert two_turns(model.config | {"model": "gemini-3-flash"}) == "Cold."
    assert model.requests[1]["messages"][1]["tool_calls"][0]["extra_content"] == signature


def test_deepseek_gets_its_reasoning_back(model):
    call = model.reply(calls=OSLO)
    call.json["choices"][0]["message"]["reasoning_content"] = "Look it up."
    model.says(call, "Cold.")
    assert two_turns(model.config | {"model": "deepseek-reasoner"}) == "Cold."
    assert model.requests[1]["messages"][1]["reasoning_content"] == "Look it up."


def test_mistrals_list_of_parts_gives_its_text(model):
    reply = model.reply("")
    thought = {"type": "thinking", "thinking": [{"type": "text", "text": "Hmm."}]}
    reply.json["choices"][0]["message"]["content"] = [thought, {"type": "text", "text": "Paris."}]
    model.says(reply)
    assert chat(model.config)["data_out"] == "Paris."


def test_a_replys_text_is_given_as_it_was_written(model):
    model.says("\n<think>Hmm.</think> Paris.")
    assert chat(model.config)["data_out"] == "\n<think>Hmm.</think> Paris."


def test_geminis_thinking_tokens_are_counted(model):
    reply = model.reply("Paris.")
    reply.json["usage"] = {"prompt_tokens": 44, "completion_tokens": 400, "total_tokens": 1016}
    model.says(reply)
    used = chat(model.config)["metadata_out"]
    assert (used["input_tokens"], used["output_tokens"]) == (44, 972)


def vectors(request, tokens=1):
    data = [{"embedding": [1.0]} for _ in request.json()["input"]]
    return Reply(json={"data": data, "usage": {"prompt_tokens": tokens, "total_tokens": tokens}})


def test_gemini_is_sent_a_hundred_texts_at_most(http_mock):
    url = http_mock.on("/v1beta/openai/embeddings", vectors).removesuffix("embeddings")
    outputs_of("llm_embed", {"base_url": url, "concurrency": 1}, data_in=["a"] * 128)
    assert [len(request.json()["input"]) for request in http_mock.requests] == [100, 28]


class TestOllama:
    """As version 0.24 behaves, with a window of 512 tokens."""

    @pytest.fixture
    def model(self, http_mock):
        def strictly(request):
            is_long = any(len(text) > 2000 for text in request.json()["input"])
            return (
                Reply(400, json={"error": "the input length exceeds the context length"})
                if is_long
                else Reply()
            )

        http_mock.on("/api/ps", Reply(json={"models": [{"name": "small:latest", "context_length": 512}]}))
        http_mock.on("/api/embed", strictly)
        http_mock.on("/v1/embeddings", lambda request: vectors(request, 512))
        return FakeModel(http_mock, "openai")

    def test_a_text_that_was_cut_to_be_embedded_is_an_error_unless_allowed(self, model):
        config, texts = model.config | {"provider": "openai"}, ["short", "x" * 3000]
        error = str(failure_of("llm_embed", config, data_in=texts))
        assert "only the start" in error and "row 2" in error
        assert outputs_of("llm_embed", config | {"truncate": True}, data_in=texts)
        assert outputs_of("llm_embed", config, data_in=["x" * 1000, "y" * 1000])

    @pytest.mark.parametrize(
        ("prompt", "read", "warns"),
        [("x" * 900, 512, True), ("x" * 900, 258, True), ("word " * 900, 17, True), ("x" * 900, 200, False)],
    )
    def test_a_chat_that_was_cut_gets_a_warning(self, model, prompt, read, warns):
        reply = model.reply("Fine.")
        reply.json["usage"]["prompt_tokens"] = read
        model.says(reply)
        assert (
            "dropped part of the input" in logged_by("llm_chat", model.config | {"prompt": prompt})
        ) == warns


def test_anthropic_gets_no_dangling_reference(http_mock):
    model = FakeModel(http_mock, "anthropic")
    model.says('{"part": {"id": 1}}')
    chat(model.config, schema=ORDER)
    sent = jsonschema_rs.validator_for(model.requests[0]["output_config"]["format"]["schema"])
    assert (sent.is_valid({"part": {"id": 1}}), sent.is_valid({"part": 1})) == (True, False)


def test_anthropic_gets_an_empty_tool_result_as_no_empty_block(http_mock):
    model = FakeModel(http_mock, "anthropic")
    model.says(model.reply(calls=OSLO), "Fine.")
    said = chat(model.config, tools=[WEATHER])["messages_out"]
    result = {"role": "tool", "tool_call_id": "call-0", "content": ""}
    chat(model.config, tools=[WEATHER], prompt="", messages=[*said, result])
    assert model.requests[1]["messages"][-1]["content"][0]["content"] == ""


def test_openai_enforces_a_schema_and_an_optional_property_stays_optional(model):
    model.says('{"part": {"id": 1}, "note": null}')

    assert chat(model.config, model="gpt-5.5", schema=ORDER)["data_out"] == {"part": {"id": 1}}

    sent = model.requests[0]["response_format"]["json_schema"]
    assert sent["strict"] is True
    for closed in (sent["schema"], sent["schema"]["$defs"]["part"]):
        assert (closed["additionalProperties"], closed["required"]) == (False, list(closed["properties"]))
    assert jsonschema_rs.is_valid(sent["schema"], {"part": {"id": 1}, "note": None})


def test_a_schema_that_strict_mode_cannot_say_is_not_narrowed(model):
    model.says('{"any": 1}')
    chat(model.config, model="gpt-5.5", schema={"type": "object"})
    assert model.requests[0]["response_format"]["json_schema"]["strict"] is False


@pytest.mark.parametrize(
    ("provider", "part"),
    [
        (
            "openai",
            {"type": "file", "file": {"filename": "a.pdf", "file_data": "data:application/pdf;base64,AA=="}},
        ),
        ("anthropic", {"type": "document", "source": {"type": "file", "file_id": "f"}, "title": "Terms"}),
    ],
)
def test_a_providers_own_content_parts_are_sent_as_they_are(http_mock, provider, part):
    model, parts = FakeModel(http_mock, provider), [{"type": "text", "text": "Read é"}, part]
    model.says("Fine.")
    chat(model.config, prompt="", messages=[{"role": "user", "content": parts}])
    assert model.requests[0]["messages"][0]["content"] == parts
