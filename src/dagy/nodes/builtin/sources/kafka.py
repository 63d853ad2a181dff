"""The node that reads a bounded batch from a Kafka topic.

It assigns itself every partition instead of joining the group, which only stores the offsets. So a batch
starts at once, and its offsets can be committed later, from whichever process journals the result.
"""

from __future__ import annotations

import time
from bisect import bisect_left
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from typing import Any, Literal

from dagy.nodes import (
    BlockingNode,
    ConfigFieldType,
    ConnectorDef,
    ExecutionContext,
    NodeCategory,
    NodeMetadata,
    PermanentError,
    RetryableError,
)
from dagy.nodes.builtin import official
from dagy.nodes.builtin._http import MEGABYTE
from dagy.nodes.builtin._steps import step_key
from dagy.nodes.builtin._tables import source_outputs, source_ports
from dagy.nodes.typed import NodeConfig, TypedNode, setting
from dagy.values.tables import to_arrow
from dagy.values.text import decode_text

_LASTING = ("AUTHENTICATION", "AUTHORIZATION", "SASL", "_SSL", "INVALID", "UNKNOWN_TOPIC", "UNSUPPORTED")


class KafkaConfig(NodeConfig):
    bootstrap_servers: str = setting(min_length=1, description="Brokers as host:port, separated by commas.")
    topic: str = setting(min_length=1, description="The topic to read.")
    group_id: str = setting(
        min_length=1,
        label="Group",
        description="Whose offsets say where to go on. Use one for this node alone.",
    )
    start: Literal["earliest", "latest"] = setting("earliest", description="Where a new group begins.")
    max_messages: int = setting(10_000, gt=0, description="The most messages in a batch.")
    max_megabytes: int = setting(
        256, gt=0, label="Batch size (MB)", description="End the batch past this size."
    )
    wait_seconds: float = setting(
        0, ge=0, description="How long to wait for a first message if there is none."
    )
    value_format: Literal["json", "text", "bytes"] = setting(
        "json", description="How to read a message's value."
    )
    security_protocol: Literal["plaintext", "ssl", "sasl_plaintext", "sasl_ssl"] = setting(
        "plaintext", description="How to connect."
    )
    sasl_mechanism: Literal["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"] = setting(
        "PLAIN", label="SASL mechanism", description="How to sign in."
    )
    username: str | None = setting(None, description="For SASL.")
    password: str | None = setting(None, kind=ConfigFieldType.SECRET, description="For SASL.")
    options: dict[str, str | int | bool] = setting({}, description="Further librdkafka properties.")
    request_timeout_seconds: float = setting(30, gt=0, description="How long to wait for a broker.")


class KafkaIngest(TypedNode[KafkaConfig], BlockingNode):
    @classmethod
    def metadata(cls) -> NodeMetadata:
        about = "Reads a batch of new messages from Kafka, and commits its offsets once the batch is stored."
        return official("kafka_ingest", "Read Kafka", about, NodeCategory.INGESTION, "radio-tower", "stream")

    @classmethod
    def connectors(cls) -> list[ConnectorDef]:
        rows = "A row a message: `partition`, `offset`, `timestamp`, `key`, `value` and `headers`."
        return source_ports(rows, "the next `offsets` by partition, and how many were `missed`.")

    @classmethod
    def requires(cls, config: Mapping[str, Any]) -> Mapping[str, str]:
        return {"confluent_kafka": "kafka"}

    def process(self, context: ExecutionContext) -> dict[str, Any]:
        with _consumer(self.settings) as consumer:
            starts = self._assign(consumer, context)
            messages = self._batch(consumer, set(starts), context)
            offsets, missed = self._progress(consumer, starts, messages, context)
        table = self._tabulate(messages)
        context.on_commit(partial(_commit, self.settings, offsets))
        return source_outputs(
            table, offsets={str(partition): offset for partition, offset in offsets.items()}, missed=missed
        )

    def _assign(self, consumer: Any, context: ExecutionContext) -> dict[int, int]:
        """Where each partition starts. It is committed even with no message, or `latest` skips some."""
        from confluent_kafka import KafkaException, TopicPartition

        given, timeout = self.settings, self.settings.request_timeout_seconds
        topic = consumer.list_topics(given.topic, timeout).topics[given.topic]
        if topic.error:
            raise KafkaException(topic.error)
        starts = {}
        for each in consumer.committed([TopicPartition(given.topic, n) for n in topic.partitions], timeout):
            if each.error:
                raise KafkaException(each.error)
            if each.offset >= 0:
                starts[each.partition] = each.offset
        if not starts and given.start == "latest":
            # Recorded, or a retry would skip what has arrived since the first attempt.
            key = step_key("latest1", given, "bootstrap_servers", "topic")
            starts = dict(
                context.step(key, lambda: [(n, self._span(consumer, n)[1]) for n in topic.partitions])
            )
        # Any other partition is read whole: if the group is older than it, all that it holds is new.
        starts = {n: starts[n] if n in starts else self._span(consumer, n)[0] for n in topic.partitions}
        consumer.assign([TopicPartition(given.topic, *start) for start in starts.items()])
        return starts

    def _span(self, consumer: Any, partition: int) -> tuple[int, int]:
        """The offset of the oldest message that is kept, and the one that the next message will get."""
        from confluent_kafka import TopicPartition

        given = self.settings
        span = consumer.get_watermark_offsets(
            TopicPartition(given.topic, partition), given.request_timeout_seconds
        )
        if span is None:
            raise RetryableError(f"Kafka at {given.bootstrap_servers} did not answer in time.")
        return span[0], span[1]

    def _progress(
        self, consumer: Any, starts: dict[int, int], messages: list[Any], context: ExecutionContext
    ) -> tuple[dict[int, int], int]:
        """Where each partition goes on, and how many offsets were removed before they could be read."""
        read: dict[int, list[int]] = {partition: [] for partition in starts}
        for message in messages:
            read[message.partition()].append(message.offset())
        offsets, missed = {}, 0
        for partition, start in starts.items():
            oldest, end = self._span(consumer, partition)
            place = f"Kafka: partition {partition} of '{self.settings.topic}'"
            if start > end:
                context.log_warning(
                    f"{place} ends at offset {end}, but the group was at {start}. "
                    "The topic was made anew or cut short, so it is read from its oldest message."
                )
                start = oldest
            if (gap := oldest - start - bisect_left(read[partition], oldest)) > 0:
                missed += gap
                context.log_warning(
                    f"{place} lost up to {gap:,} unread messages between offsets {start} and {oldest}. "
                    "Run more often, or raise the topic's retention."
                )
            offsets[partition] = max(oldest, read[partition][-1] + 1 if read[partition] else start)
        return offsets, missed

    def _batch(self, consumer: Any, unfinished: set[int], context: ExecutionContext) -> list[Any]:
        from confluent_kafka import KafkaError, KafkaException

        given = self.settings
        messages: list[Any] = []
        room = given.max_megabytes * MEGABYTE
        began = heard = time.monotonic()
        while len(messages) < given.max_messages and room > 0 and not context.cancelled:
            now = time.monotonic()
            if not unfinished and (messages or now - began >= given.wait_seconds):
                break
            if unfinished and now - heard > given.request_timeout_seconds:
                raise KafkaException(
                    KafkaError(KafkaError._TIMED_OUT, f"partition {min(unfinished)} is silent")
                )
            if (message := consumer.poll(0.2)) is None:
                continue
            heard = time.monotonic()
            if not message.error():
                messages.append(message)
                unfinished.add(message.partition())
                room -= len(message)
            elif message.error().code() == KafkaError._PARTITION_EOF:
                unfinished.discard(message.partition())
            else:
                raise KafkaException(message.error())
        return messages

    def _tabulate(self, messages: list[Any]) -> Any:
        import pyarrow as pa

        is_raw = self.settings.value_format == "bytes"
        kind = pa.binary() if is_raw else pa.string()

        def label(data: bytes | None) -> Any:
            return data if is_raw or data is None else data.decode(errors="backslashreplace")

        values = [{"value": self._value(message)} for message in messages]
        headers = [[{"key": k, "value": label(v)} for k, v in each.headers() or ()] for each in messages]
        times = [each.timestamp()[1] if each.timestamp()[0] else None for each in messages]
        return pa.table(
            {
                "partition": pa.array([message.partition() for message in messages], pa.int64()),
                "offset": pa.array([message.offset() for message in messages], pa.int64()),
                "timestamp": pa.array(times, pa.timestamp("ms", "UTC")),
                "key": pa.array([label(message.key()) for message in messages], kind),
                "value": to_arrow(values)["value"] if values else pa.nulls(0),
                "headers": pa.array(headers, pa.list_(pa.struct({"key": pa.string(), "value": kind}))),
            }
        )

    def _value(self, message: Any) -> Any:
        from dagy.formats.records import parse_documents

        data, format = message.value(), self.settings.value_format
        if data is None or format == "bytes":
            return data
        try:
            if format == "text":
                return decode_text(data)
            (document,) = parse_documents(decode_text(data))
        except (PermanentError, ValueError):
            raise PermanentError(
                f"Kafka: the message at partition {message.partition()}, offset {message.offset()} of "
                f"'{message.topic()}' is not {format}. Nothing was committed. Change 'value_format'."
            ) from None
        return document


def _commit(settings: KafkaConfig, offsets: dict[int, int]) -> None:
    from confluent_kafka import KafkaException, TopicPartition

    with _consumer(settings) as consumer:
        positions = [TopicPartition(settings.topic, *position) for position in offsets.items()]
        for committed in consumer.commit(offsets=positions, asynchronous=False):
            if committed.error:
                raise KafkaException(committed.error)


@contextmanager
def _consumer(given: KafkaConfig) -> Iterator[Any]:
    """A consumer whose failures become the node's errors."""
    from confluent_kafka import Consumer, KafkaException

    reported: list[Any] = []
    sasl = {
        "sasl.mechanism": given.sasl_mechanism,
        "sasl.username": given.username,
        "sasl.password": given.password,
    }
    properties: dict[str, Any] = {
        "bootstrap.servers": given.bootstrap_servers,
        "security.protocol": given.security_protocol,
        "fetch.wait.max.ms": 100,
        "log_level": 0,
        # Offsets that retention has removed resume at the oldest message left.
        "auto.offset.reset": "earliest",
        **(sasl if given.security_protocol.startswith("sasl") else {}),
        **given.options,
        "group.id": given.group_id,
        "enable.auto.commit": False,
        "enable.partition.eof": True,
        "enable.metrics.push": False,
        "error_cb": reported.append,
    }
    consumer = None
    try:
        consumer = Consumer(properties)
        try:
            # A refused sign-in shows only as a timeout, with its cause in the callback. So look early.
            consumer.list_topics(given.topic, min(2, given.request_timeout_seconds))
        except KafkaException:
            consumer.poll(0)
            if _lasting(reported):
                raise
        yield consumer
    except KafkaException as failure:
        if consumer is not None:
            consumer.poll(0)
        faults = [*reported, failure.args[0]]
        lasting = _lasting(faults)
        message = f"Kafka at {given.bootstrap_servers}, topic '{given.topic}': {(lasting or faults[0]).str()}"
        raise (PermanentError if lasting else RetryableError)(message) from None
    finally:
        if consumer is not None:
            consumer.close()


def _lasting(faults: list[Any]) -> Any:
    return next((fault for fault in faults if any(word in fault.name() for word in _LASTING)), None)
