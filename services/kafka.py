"""Apache Kafka from Maven's jars, with the broker settings of docker-compose.yml."""

import fcntl
import re
import secrets
import shutil
import subprocess
from hashlib import sha256
from pathlib import Path

from ruamel.yaml import YAML

from services.process import Process, Unavailable, free_ports

ROOT = Path(__file__).parent.parent
_POM = """<project><modelVersion>4.0.0</modelVersion>
<groupId>local</groupId><artifactId>kafka</artifactId><version>1</version><dependencies>
<dependency><groupId>org.apache.kafka</groupId><artifactId>kafka_2.13</artifactId>
  <version>{}</version></dependency>
<dependency><groupId>org.apache.logging.log4j</groupId><artifactId>log4j-slf4j-impl</artifactId>
  <version>2.25.3</version></dependency>
</dependencies></project>"""
_COPY = "org.apache.maven.plugins:maven-dependency-plugin:3.8.1:copy-dependencies"


def _jars(version: str) -> Path:
    if not (shutil.which("java") and shutil.which("mvn")):
        raise Unavailable("Kafka needs Java 17 or newer, and Maven.")
    pom = _POM.format(version)
    home = ROOT / ".services" / f"kafka-{sha256(pom.encode()).hexdigest()[:8]}"
    home.mkdir(parents=True, exist_ok=True)
    with (home / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (home / "jars").exists():
            (home / "pom.xml").write_text(pom)
            options = ["-DincludeScope=runtime", "-DoutputDirectory=partial"]
            subprocess.run(["mvn", "--quiet", "-B", _COPY, *options], cwd=home, check=True)
            (home / "partial").rename(home / "jars")
    return home / "jars"


class Broker(Process):
    def __init__(self, folder: Path, java: list[str], cluster: str, settings: dict[str, object]):
        folder.mkdir(parents=True)
        file, self._folder = folder / "server.properties", folder
        settings = settings | {"log.dirs": folder / "data"}
        file.write_text("".join(f"{name}={value}\n" for name, value in settings.items()))
        formatting = ["kafka.tools.StorageTool", "format", f"--cluster-id={cluster}", "-c", file]
        subprocess.run([*java, *formatting], check=True, stdout=subprocess.DEVNULL)
        logging = "-Dlog4j2.level=INFO"
        super().__init__([*java, logging, "kafka.Kafka", file], folder / "log")

    def is_ready(self) -> bool:
        return "Kafka Server started" in (self._folder / "log").read_text()


class Kafka:
    """`servers` is for clients. `outside` is the second listener, which `extra` can secure."""

    def __init__(self, folder: Path, count: int = 1, extra: dict[str, object] | None = None):
        service = YAML(typ="safe").load(ROOT / "docker-compose.yml")["services"]["kafka"]
        jars = _jars(service["image"].rpartition(":")[2])
        java = ["java", "-Xmx768m", "-XX:+UseSerialGC", "-cp", f"{jars}/*"]
        composed = {
            name.removeprefix("KAFKA_").lower().replace("_", "."): value
            for name, value in service["environment"].items()
        }
        free = iter(free_ports(3 * count))
        nodes = [{port: next(free) for port in ("19092", "9092", "9093")} for _ in range(count)]
        voters = ",".join(f"{n}@127.0.0.1:{it['9093']}" for n, it in enumerate(nodes, start=1))
        shared = {"controller.quorum.voters": voters, "offsets.topic.replication.factor": count}
        cluster, self.brokers = secrets.token_urlsafe(16), []
        for n, ports in enumerate(nodes, start=1):
            own = {name: _moved(composed[name], ports) for name in _LISTENERS} | {"node.id": n}
            settings = composed | shared | own | (extra or {})
            self.brokers.append(Broker(folder / f"kafka-{n}", java, cluster, settings))
        self.servers = ",".join(f"127.0.0.1:{it['19092']}" for it in nodes)
        self.outside = f"127.0.0.1:{nodes[0]['9092']}"

    def __enter__(self) -> "Kafka":
        for broker in self.brokers:
            broker.launch()
        try:
            for broker in self.brokers:
                broker.wait()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        for broker in self.brokers:
            broker.kill()


_LISTENERS = ("listeners", "advertised.listeners")


def _moved(listeners: str, ports: dict[str, int]) -> str:
    return re.sub(r"//[\w.]*:(\d+)", lambda it: f"//127.0.0.1:{ports[it[1]]}", listeners)
