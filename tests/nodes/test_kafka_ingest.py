import datetime as dt
import socketserver
import struct
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest

import dagy
from dagy.nodes import ExecutionContext
from tests.support.kafka import Topic
from tests.support.nodes import attempt, everything_recorded, failure_of, outputs_of, run_in_flow
from tests.support.services import free_port, require_module

require_module("confluent_kafka")


@pytest.fixture
def topic():
    return Topic()


@pytest.fixture
def batch(tmp_path, topic):
    """The numbers that one run of the engine reads."""

    def batch(executor=None, **config):
        run = run_in_flow(tmp_path, "kafka_ingest", topic.config | config, executor=executor)
        assert (run.error, run.logs) == (None, [])
        return sorted(value["n"] for value in run.outputs["result"]["value"].to_pylist())

    return batch


def test_a_message_becomes_a_row(topic):
    topic.send(
        b'{"id": 9007199254740993}', 2, key="ä", headers=[("trace", b"7")], timestamp=1_700_000_000_000
    )
    topic.send(None, 2)

    outputs = outputs_of("kafka_ingest", topic.config)

    first, tombstone = outputs["data_out"].to_pylist()
    assert first == {
        "partition": 2,
        "offset": 0,
        "timestamp": dt.datetime.fromtimestamp(1_700_000_000, dt.UTC),
        "key": "ä",
        "value": {"id": 2**53 + 1},
        "headers": [{"key": "trace", "value": "7"}],
    }
    assert (tombstone["key"], tombstone["value"], tombstone["headers"]) == (None, None, [])
    assert outputs["metadata_out"]["offsets"] == {"0": 0, "1": 0, "2": 2, "3": 0}


@pytest.mark.parametrize("executor", ["local", "process"])
def test_bounded_batches_give_every_message_once(topic, batch, executor):
    topic.send_numbers(range(250))

    batches = [batch(executor, max_messages=100) for _ in range(4)]

    assert list(map(len, batches)) == [100, 100, 50, 0]
    assert sorted(number for numbers in batches for number in numbers) == list(range(250))


def test_a_batch_ends_past_its_size(topic):
    for _ in range(4):
        topic.send(bytes(600_000))

    outputs = outputs_of("kafka_ingest", topic.config | {"max_megabytes": 1, "value_format": "bytes"})

    assert outputs["data_out"]["value"].to_pylist() == [bytes(600_000)] * 2


def test_a_result_that_was_never_journalled_commits_nothing(topic, batch):
    topic.send_numbers(range(3))

    assert attempt("kafka_ingest", topic.config, ExecutionContext()).success

    assert batch() == [0, 1, 2]


def test_a_flow_under_test_commits_nothing(topic, batch):
    topic.send_numbers(range(3))

    @dagy.flow
    def reading():
        return dagy.node("kafka_ingest", **topic.config)()

    assert dagy.testing.run(reading).outputs["result"].num_rows == 3
    assert batch() == [0, 1, 2]


def test_a_batch_outlives_a_failure_downstream(topic, batch):
    topic.send_numbers(range(3))
    faults = [RuntimeError("the warehouse is down")]

    @dagy.task
    def count(rows: list[dict]) -> int:
        if faults:
            raise faults.pop()
        return len(rows)

    @dagy.flow
    def counting():
        return count(dagy.node("kafka_ingest", **topic.config)())

    failed = dagy.run(counting)

    assert (failed.state, batch()) == ("failed", [])
    assert dagy.resume(failed.id).outputs == {"result": 3}


def test_latest_skips_the_past_but_nothing_between_two_runs(topic, batch):
    topic.send_numbers(range(4))
    assert batch(start="latest") == []

    topic.send_numbers([4, 5])

    assert batch(start="latest") == [4, 5]


def test_latest_reads_the_whole_of_a_partition_that_is_newer_than_the_group(topic, batch):
    topic.send_numbers(range(4))
    topic.commit({0: 1, 1: 1, 2: 1})  # as when the topic had three

    assert batch(start="latest") == [3]


def test_latest_starts_where_the_first_attempt_did(topic):
    config, context = topic.config | {"start": "latest"}, ExecutionContext()
    assert attempt("kafka_ingest", config, context).success  # but was never journalled
    topic.send_numbers([1])

    assert attempt("kafka_ingest", config, context).outputs["metadata_out"]["rows"] == 1


def test_what_retention_removed_unread_is_reported_once(tmp_path, topic, batch):
    assert batch() == []
    for _ in range(10):
        topic.send(bytes(900_000))  # the cluster keeps 5 MiB of a partition
    config = topic.config | {"value_format": "bytes", "max_messages": 1}

    first, second = (run_in_flow(tmp_path, "kafka_ingest", config) for _ in range(2))

    [oldest] = first.outputs["result"]["offset"].to_pylist()
    assert first.nodes["it"].outputs["metadata_out"]["missed"] == oldest > 0
    assert f"lost up to {oldest} unread messages between offsets 0 and {oldest}" in str(first.logs)
    assert (second.nodes["it"].outputs["metadata_out"]["missed"], second.logs) == (0, [])


def test_a_topic_that_was_made_anew_is_reported_and_read_from_its_start(tmp_path, topic, batch):
    topic.commit({0: 2})
    assert "ends at offset 0, but the group was at 2" in str(
        run_in_flow(tmp_path, "kafka_ingest", topic.config).logs
    )
    topic.send_numbers([0, 4, 8])

    assert batch() == [0, 4, 8]


def test_it_can_wait_for_a_first_message(topic, batch):
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(batch, wait_seconds=120)
        with pytest.raises(TimeoutError):
            waiting.result(1)
        topic.send_numbers([7])

        assert waiting.result() == [7]


def test_a_message_that_is_not_json_is_named_and_nothing_is_committed(tmp_path, topic):
    topic.send(b"{}")
    topic.send(b"plain words")

    failed = run_in_flow(tmp_path, "kafka_ingest", topic.config, retries=2)
    as_text = run_in_flow(tmp_path, "kafka_ingest", topic.config | {"value_format": "text"})

    assert "partition 0, offset 1" in failed.error["message"]
    assert failed.nodes["it"].attempts == 1
    assert as_text.outputs["result"]["value"].to_pylist() == ["{}", "plain words"]


def test_a_broker_that_holds_its_replies_back_still_gives_the_whole_batch():
    slow = Topic(**{"test.mock.broker.rtt": 250})  # which is how Kafka throttles a client
    slow.send_numbers(range(8))

    assert outputs_of("kafka_ingest", slow.config)["metadata_out"]["rows"] == 8


def test_a_broker_that_is_down_is_retried_and_a_wrong_property_is_not():
    config = {"bootstrap_servers": f"127.0.0.1:{free_port()}", "topic": "t", "group_id": "g"}

    down = failure_of("kafka_ingest", config | {"request_timeout_seconds": 0.5})
    wrong = failure_of("kafka_ingest", config | {"options": {"no.such": 1}})

    assert down.retryable and "Connection refused" in str(down)
    assert not wrong.retryable and "no.such" in str(wrong)


class RefusingBroker(socketserver.StreamRequestHandler):
    """Speaks just enough of Kafka's protocol to refuse a SASL sign-in, which the mock cluster cannot."""

    HANDSHAKE, VERSIONS, AUTHENTICATE = 17, 18, 36

    def handle(self):
        with suppress(ConnectionError):
            while size := self.rfile.read(4):
                request = self.rfile.read(int.from_bytes(size))
                reply = request[4:8] + self.answer(*struct.unpack(">hh", request[:4]))
                self.wfile.write(len(reply).to_bytes(4) + reply)

    def answer(self, kind, version):
        if kind == self.VERSIONS:
            spoken = [(self.HANDSHAKE, 0, 1), (self.VERSIONS, 0, 0), (self.AUTHENTICATE, 0, 0)]
            listed = b"".join(struct.pack(">hhh", *each) for each in spoken)
            return struct.pack(">hi", 35 if version else 0, len(spoken)) + listed  # 35: ask with version 0
        if kind == self.HANDSHAKE:
            return struct.pack(">hih5s", 0, 1, 5, b"PLAIN")
        return struct.pack(">hh28si", 58, 28, b"Invalid username or password", 0)


def test_a_refused_password_is_not_retried_and_not_recorded(tmp_path, monkeypatch, dagy_home):
    monkeypatch.setenv("DAGY_SECRET_KAFKA", "made-up-password")
    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), RefusingBroker) as broker:
        threading.Thread(target=broker.serve_forever, args=(0.02,), daemon=True).start()
        config = {"bootstrap_servers": f"127.0.0.1:{broker.server_address[1]}", "topic": "t", "group_id": "g"}
        config |= {
            "security_protocol": "sasl_plaintext",
            "username": "ada",
            "password": "${{ secrets.KAFKA }}",
        }
        run = run_in_flow(tmp_path, "kafka_ingest", config, retries=2)
        broker.shutdown()

    assert "Invalid username or password" in run.error["message"]
    assert run.nodes["it"].attempts == 1
    assert "made-up-password" not in everything_recorded(run, dagy_home)
