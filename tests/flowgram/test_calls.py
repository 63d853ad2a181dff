"""The llm, http and code nodes."""

from email import message_from_bytes

import pytest

import dagy
from dagy.engine.runtime.options import Options
from dagy.flowgram.lowering import lower
from dagy.sdk import launching
from dagy.sdk.loading import as_flow
from dagy.store.store import open_store
from tests.flowgram.documents import (
    KEY,
    code,
    const,
    declare,
    document,
    echoing_model,
    end,
    errors,
    http,
    llm,
    outputs,
    ref,
    run,
    template,
)
from tests.support.http_mock import Reply


def alone(node, *last):
    return document(f"start {node['id']} end", node, *last)


def test_a_model_call_is_one_chat_completion_and_counts_its_tokens(mock):
    asking = llm("ask", f"{mock.model}/", "hi", systemPrompt=("string", const("Be brief")))

    finished = dagy.run(lower(alone(asking, end(said=("string", ref("ask.result")))), "task"))

    (request,) = mock.requests
    assert request.headers["Authorization"] == f"Bearer {KEY}"
    assert request.json() == {
        "model": "model",
        "temperature": 0,
        "stream": False,
        "messages": [{"role": "system", "content": "Be brief"}, {"role": "user", "content": "hi"}],
    }
    assert finished.outputs == {"said": "re: Be brief | hi"}
    assert finished.usage == {"input_tokens": 3, "output_tokens": 2}


@pytest.mark.parametrize(
    ("replies", "calls", "state"),
    [
        ([Reply(429), Reply(503), echoing_model], 3, "completed"),
        ([Reply(500)], 4, "failed"),
        ([Reply(400)], 1, "failed"),
        ([Reply(body="<html>")], 1, "failed"),
    ],
)
def test_only_transient_model_errors_are_retried(mock, replies, calls, state):
    mock.on("/v1/chat/completions", *replies)
    flow = as_flow(lower(alone(llm("ask", mock.model, "hi")), "task"))

    finished = launching.start(open_store(None), flow, {}, Options(skip_sleeps=True))

    assert (len(mock.requests), finished.state) == (calls, state)


def test_a_model_call_names_the_inputs_that_it_lacks():
    assert "have no value: apiHost, prompt." in errors(run(alone(llm("ask", "", ""))))[0][1]


def test_a_request_has_its_params_and_headers_and_any_status_succeeds(mock):
    mock.on("/old", Reply(302, headers={"Location": "/new", "Set-Cookie": "session=1"}))
    mock.on("/new", Reply(503, body="busy é", headers={"X-Why": "load"}))
    call = http(
        "call",
        f"{mock.url}/old?keep=1&q=old&blank=kept",
        params=declare(q="string", n="number", blank="string"),
        paramsValues={"q": const("a b&c"), "n": const(2.0), "blank": const("")},
        headers=declare(**{"X-Flag": "boolean"}),
        headersValues={"X-Flag": const(True), "X-Undeclared": const("no")},
    )

    result = run(alone(call))["reports"]["call"]["snapshots"][0]["outputs"]

    first, second = mock.requests
    assert first.query == {"keep": "1", "q": "a b&c", "n": "2", "blank": "kept"}
    assert (first.headers["X-Flag"], first.headers["X-Undeclared"]) == ("true", None)
    assert second.headers["Cookie"] is None
    assert (result["statusCode"], result["body"], result["headers"]["x-why"]) == (503, "busy é", "load")


FORM = {"a": const("x y"), "n": const(1)}


@pytest.mark.parametrize(
    ("body", "media_type", "sent"),
    [
        ({"bodyType": "none"}, None, b""),
        ({"bodyType": "JSON", "json": template("{not json")}, "application/json", b"{not json"),
        ({"bodyType": "binary", "binary": template("é")}, "application/octet-stream", "é".encode()),
        (
            {
                "bodyType": "x-www-form-urlencoded",
                "xWwwFormUrlencoded": declare(a="string", n="integer"),
                "xWwwFormUrlencodedValues": FORM,
            },
            "application/x-www-form-urlencoded",
            b"a=x+y&n=1",
        ),
    ],
)
def test_bodies(mock, body, media_type, sent):
    outputs(alone(http("call", mock.url, "POST", body=body)))

    assert (mock.requests[0].headers["Content-Type"], mock.requests[0].body) == (media_type, sent)


def test_form_data_is_multipart(mock):
    body = {"bodyType": "form-data", "formData": declare(a="string", n="integer"), "formDataValues": FORM}

    outputs(alone(http("call", mock.url, "PUT", body=body)))

    (request,) = mock.requests
    form = message_from_bytes(f"Content-Type: {request.headers['Content-Type']}\n\n".encode() + request.body)
    fields = {
        part.get_param("name", header="content-disposition"): part.get_payload()
        for part in form.get_payload()
    }
    assert fields == {"a": "x y", "n": "1"}


def test_an_explicit_content_type_wins(mock):
    headers = {
        "headers": declare(**{"Content-type": "string"}),
        "headersValues": {"Content-type": const("a/b")},
    }

    outputs(
        alone(http("call", mock.url, "POST", body={"bodyType": "JSON", "json": template("1")}, **headers))
    )

    assert mock.requests[0].headers.get_all("Content-Type") == ["a/b"]


@pytest.mark.parametrize("url", ["", "{{no.such}}", "file:///notes.txt", "http://[", "just words"])
def test_an_unusable_url_is_named_as_the_cause(url):
    assert "URL" in errors(run(alone(http("call", url, retries=1))))[0][1]


@pytest.mark.parametrize(
    ("returned", "result"),
    [
        ("{sum: params.x + 1, other: true}", {"sum": 3, "other": True}),
        ("[params.x]", {"result": [2]}),
        ("typeof console + typeof fetch", {"result": "undefinedundefined"}),
        ("'😀'[0]", {"result": "\\ud83d"}),
    ],
)
def test_what_a_script_returns(returned, result):
    script = code("js", f"function main({{params}}) {{ return {returned} }}", x=("integer", const(2)))

    assert run(alone(script))["reports"]["js"]["snapshots"][0]["outputs"] == result


@pytest.mark.parametrize(
    ("script", "cause"),
    [
        ("", "empty"),
        ("function main( {", "SyntaxError"),
        ("function main() { undeclared = 1 }", "ReferenceError"),
        ("function main() { return 'x'.repeat(2 ** 26) }", "memory limit of 32 MiB"),
    ],
)
def test_a_bad_script_fails_its_node_when_reached(script, cause):
    ((node_id, message),) = errors(run(alone(code("js", script))))

    assert node_id == "js"
    assert cause in message


def test_a_form_with_no_fields_is_still_a_form(mock):
    mock.on("/form", Reply())
    body = {"bodyType": "form-data", "formData": {}, "formDataValues": {}}

    outputs(alone(http("send", f"{mock.url}/form", "POST", body=body)))

    kind, _, boundary = mock.requests[0].headers["Content-Type"].partition("; boundary=")
    assert (kind, mock.requests[0].body) == ("multipart/form-data", f"--{boundary}--\r\n".encode())
