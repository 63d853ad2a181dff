"""A Kafka topic to test against."""

import json
import uuid
from contextlib import closing

from tests.support.services import require_module


class Topic:
    """A new topic of four partitions, on librdkafka's mock cluster, which lives as long as its producer."""

    def __init__(self, **mock):
        self._producer = require_module("confluent_kafka").Producer(
            {"test.mock.num.brokers": 1, "enable.metrics.push": False, "log_level": 0, **mock}
        )
        self.name = uuid.uuid4().hex
        (broker,) = self._producer.list_topics(self.name, timeout=60).brokers.values()
        assert broker.host == "127.0.0.1"
        self.config = {"bootstrap_servers": f"127.0.0.1:{broker.port}", "topic": self.name, "group_id": "g"}

    def send(self, value, partition=0, **details):
        self._producer.produce(self.name, value, partition=partition, **details)
        assert self._producer.flush(60) == 0

    def commit(self, offsets):
        """Put the group at these offsets, by partition."""
        from confluent_kafka import Consumer, TopicPartition

        servers = self.config["bootstrap_servers"]
        properties = {"bootstrap.servers": servers, "group.id": "g", "enable.metrics.push": False}
        with closing(Consumer(properties)) as consumer:
            positions = [TopicPartition(self.name, *position) for position in offsets.items()]
            consumer.commit(offsets=positions, asynchronous=False)

    def send_numbers(self, numbers):
        for number in numbers:
            self._producer.produce(self.name, json.dumps({"n": number}), partition=number % 4)
        assert self._producer.flush(60) == 0
