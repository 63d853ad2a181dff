"""A stand-in for a model behind OpenAI's API. It knows one conversation, and always streams."""

import json
import re
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from uuid import uuid4


def call(name, **arguments):
    function = {"name": name, "arguments": json.dumps(arguments)}
    return {"tool_calls": [{"index": 0, "id": uuid4().hex, "type": "function", "function": function}]}


class MockModel(ThreadingHTTPServer):
    def __init__(self, port):
        super().__init__(("127.0.0.1", port), Handler)

    def answer(self, messages, tools):
        said = " ".join(message["content"] for message in messages if message["role"] == "user")
        results = [message["content"] for message in messages if message["role"] == "tool"]
        if not (order := re.search(r"[A-Z]-\d+", said)):
            return "I am sorry to hear that. What is your order number?", {}
        if not results:
            return "Let me look that up.", call("find_order", order=order[0])
        bought = json.loads(results[0])
        if len(results) == 1 and "error" not in bought:
            return "", call("return_policy", item=bought["item"])
        if len(results) == 2:
            return "You can return it, so I will refund you.", call(
                "refund", order=order[0], euros=bought["euros"]
            )
        euros = bought["euros"] if results[-1] == "refunded" else 0
        summary = f"Order {order[0]} was {'' if euros else 'not '}refunded."
        final = next(name for name in tools if name.startswith("final"))
        return "", call(final, summary=summary, refunded_euros=euros)


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        text, calls = self.server.answer(
            request["messages"], [t["function"]["name"] for t in request["tools"]]
        )
        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream")
        self.end_headers()
        for word in re.findall(r"\S+ ?", text):
            self.send_chunk({"delta": {"content": word}})
        last = {"delta": calls, "finish_reason": "tool_calls" if calls else "stop"}
        self.send_chunk(last, usage={"prompt_tokens": 300, "completion_tokens": 20, "total_tokens": 320})

    def send_chunk(self, choice, **more):
        chunk = {"id": "chat", "model": "mock", "choices": [{"index": 0, **choice}], **more}
        self.wfile.write(f"data: {json.dumps(chunk)}\n\n".encode())

    def log_message(self, *_):
        pass


if __name__ == "__main__":
    print("The mock model is at http://127.0.0.1:8768/v1")
    MockModel(8768).serve_forever()
