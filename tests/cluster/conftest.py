import os
from contextlib import closing

import pytest
from kafka import KafkaConsumer, KafkaProducer, TopicPartition

from tests.clickhouse_front import Front


@pytest.fixture(scope="session")
def clickhouse_server(tmp_path_factory):
    with Front(tmp_path_factory.mktemp("clickhouse")) as front:
        yield front


@pytest.fixture
def clickhouse(clickhouse_server, monkeypatch):
    monkeypatch.setenv("BRAINLOOP_CLICKHOUSE", clickhouse_server.database())


class Topic:
    """Through plain kafka-python, as any other program would see it."""

    def __init__(self, servers, name):
        self.servers, self.name = servers, name

    def records(self):
        with closing(KafkaConsumer(bootstrap_servers=self.servers)) as consumer:
            parts = [TopicPartition(self.name, n) for n in consumer.partitions_for_topic(self.name)]
            consumer.assign(parts)
            consumer.seek_to_beginning()
            count, found = sum(consumer.end_offsets(parts).values()), []
            while len(found) < count:
                found += [it for polled in consumer.poll(200).values() for it in polled]
            return found

    def send(self, records):
        """Each is a partition, a key, a value and headers."""
        with closing(
            KafkaProducer(bootstrap_servers=self.servers, compression_type="snappy")
        ) as producer:
            futures = [producer.send(self.name, v, k, h, n) for n, k, v, h in records]
            [it.get(30) for it in futures]


@pytest.fixture
def topic(kafka):
    return Topic(kafka, os.environ["BRAINLOOP_TOPIC"])
