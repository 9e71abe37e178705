"""Holds a running cluster to its ledger."""

from collections.abc import Mapping
from contextlib import closing
from urllib.parse import quote

from ledger import Token, Writer, decode_record, ds_offset, producer_headers
from servers import Failure, output_of
from support import bearer, expect, sql, wait_for
from wire import Kafka, Record, Refused, encode_batch

SETTINGS = (
    "Content-Type",
    "Pico-Partitions",
    "Pico-TTL",
    "Pico-Expires-At",
    "Pico-Retention-Ms",
    "Pico-Retention-Bytes",
)
SASL_AUTHENTICATION_FAILED = 58


class Auditor(Writer):
    def check_all(self) -> None:
        self.check_cluster()
        self.check_outbox()
        # Before the records, so that a retry which was stored after all shows among them.
        self.check_producers()
        self.check_streams()
        self.check_forks()
        self.check_records()
        self.check_groups()
        self.check_tokens()
        self.check_subscriptions()
        self.node.check_deeply()

    def check_cluster(self) -> None:
        expect("the cluster's id", self.node.get("/admin/cluster")["clusterId"], self.ledger["cluster_id"])
        expect("the keys for webhooks", self.node.get("/__ds/jwks.json"), self.ledger["webhook_keys"])

    def check_outbox(self) -> None:
        """Waits for its delivery. That each row arrived once is left to `check_records`."""
        if postgres := self.postgres:
            wait_for("the rows in the outbox", lambda: postgres.number("SELECT count(*) FROM outbox"), 0, 15)
            keys = sql(postgres, "SELECT convert_from(key, 'UTF8') FROM pico.undeliverable ORDER BY id")
            expect("the undeliverable rows", keys, self.ledger["undeliverable"])

    def check_producers(self) -> None:
        for name, last in self.ledger["http_producers"].items():
            retry = self.node.call("POST", last["stream"], b"0", producer_headers(name, last["epoch"], last["seq"]))
            offsets = retry.headers["Pico-Start-Seq"], retry.headers["Pico-Next-Seq"]
            expect(f"the offsets for a retry of the HTTP producer {name}", offsets, (None, str(last["next"])))
            self.node.call("POST", last["stream"], b"0", producer_headers(name, last["epoch"] - 1, 0), [403])
        with self.kafka() as kafka:
            for name, batch in self.ledger["kafka_producers"].items():
                records = self.records(batch["stream"], batch["partition"])[batch["offset"] :][: batch["count"]]
                encoded = encode_batch(records, batch["id"], batch["sequence"], batch["codec"])
                offset = kafka.produce(batch["stream"], batch["partition"], encoded)
                expect(f"the offset for a retry of the Kafka producer {name}", offset, batch["offset"])
        for name, token in self.ledger["writer_tokens"].items():
            headers = {"Content-Type": self.streams[name]["settings"]["Content-Type"], "Stream-Seq": token}
            self.node.call("POST", f"/_ds{name}", b"0", headers, [409])

    def check_streams(self) -> None:
        listed = [item["name"] for item in self.node.get("/?limit=1000")["items"]]
        expect("the list of streams", listed, sorted(self.streams))
        for name, status in self.ledger["deleted"].items():
            self.node.call("GET", name, statuses=[status])
        for name, stream in self.streams.items():
            for index, partition in enumerate(stream["partitions"]):
                path = f"{quote(name)}?partition={index}"
                head = self.node.call("HEAD", path).headers
                settings = {setting: head[setting] for setting in SETTINGS if setting in head}
                expect(f"the settings of {name}", settings, stream["settings"])
                expect(f"whether {name} is closed", "Pico-Closed" in head, stream["closed"])
                bounds = int(head["Pico-Start-Seq"]), int(head["Pico-Next-Seq"])
                expect(f"the start and end of {path}", bounds, (partition["start"], len(partition["records"])))
                if partition["start"]:
                    self.node.call("GET", f"{path}&seq={partition['start'] - 1}", statuses=[410])
                if stream["closed"]:
                    self.node.call("POST", path, b"0", statuses=[409])

    def check_forks(self) -> None:
        """Only the request that made a fork gets 200 when it is repeated."""
        for name, fork in self.ledger["forks"].items():
            if fork["source"] in self.streams:
                for at, status in (fork["at"], 200), (fork["at"] - 1, 409):
                    headers = {"Pico-Forked-From": fork["source"], "Pico-Fork-Seq": str(at)}
                    self.node.call("PUT", name, b"", headers, [status])

    def check_records(self) -> None:
        with self.kafka() as kafka:
            for name, stream in self.streams.items():
                for index, partition in enumerate(stream["partitions"]):
                    self.compare("HTTP", name, index, self.read(name, index, partition["start"]))
                    if name.isascii():
                        self.compare("Kafka", name, index, kafka.fetch(name, index, partition["start"]))

    def read(self, name: str, index: int, start: int) -> dict[int, Record]:
        records = dict[int, Record]()
        while page := self.node.get(f"{quote(name)}?partition={index}&seq={start + len(records)}"):
            offsets = [each["seq"] - start - len(records) for each in page]
            expect(f"the order of a page of {name}", offsets, list(range(len(page))))
            records |= {each["seq"]: decode_record(each) for each in page}
        return records

    def compare(self, protocol: str, name: str, index: int, found: Mapping[int, Record]) -> None:
        partition, place = self.streams[name]["partitions"][index], f"{name}, partition {index}, over {protocol}"
        expect(f"the offsets of {place}", list(found), list(range(partition["start"], len(partition["records"]))))
        for offset, each in found.items():
            wanted = partition["records"][offset]
            timestamp = wanted["timestamp"] or each["timestamp"]
            expect(f"record {offset} of {place}", each, {**wanted, "timestamp": timestamp})

    def check_groups(self) -> None:
        expect("the list of groups", self.node.get("/_groups")["items"], sorted(self.ledger["groups"]))
        for name, group in self.ledger["groups"].items():
            partitions = list(range(len(self.streams[group["stream"]]["partitions"])))
            members = self.node.get(f"/admin/groups/{name}/members")["items"]
            found = {member["memberId"]: member["assignment"] for member in members}
            wanted = {group["member"]: [{"topic": group["stream"], "partitions": partitions}]}
            expect(f"the members of {name}", found, wanted)
            with self.kafka() as kafka:
                if group["over_kafka"]:
                    kafka.heartbeat(name, group["member"], group["generation"])
                else:
                    path = f"/_groups/{name}/members/{group['member']}/heartbeat"
                    self.node.call("POST", path, {"generation": group["generation"]})
                for commit in group["commits"]:
                    committed = kafka.committed(name, commit["stream"], commit["partition"])
                    expect(f"an offset of {name} over Kafka", committed, (commit["offset"], commit["metadata"]))
            rows = self.node.get(f"/admin/groups/{name}/offsets")["items"]
            offsets = [(row["topic"], row["partition"], row["committedOffset"]) for row in rows]
            commits = [(commit["stream"], commit["partition"], commit["offset"]) for commit in group["commits"]]
            expect(f"the offsets of {name}", offsets, commits)

    def check_tokens(self) -> None:
        tokens = self.ledger["tokens"]
        listed = {item["id"]: item["scope"] for item in self.node.get("/admin/tokens")["items"] if item["id"] != "root"}
        expect("the tokens", listed, {name: token["scope"] for name, token in tokens.items() if not token["revoked"]})
        for name, token in tokens.items():
            self.check_access(f"the token {name}", token["token"], token)
            try:
                with closing(Kafka(self.node.broker, token["token"])):
                    code = 0
            except Refused as refusal:
                code = refusal.code
            expect(f"Kafka's answer to the token {name}", code, SASL_AUTHENTICATION_FAILED if token["revoked"] else 0)

    def check_signed_tokens(self) -> None:
        """Not part of `check_all`, because it needs a node whose clock is right."""
        for name, token in self.ledger["tokens"].items():
            signed = output_of([self.node.pico, "auth", "sign", token["stream"], f"--token={token['token']}"]).strip()
            self.check_access(f"a token signed by {name}", signed, token)

    def check_access(self, what: str, text: str, token: Token) -> None:
        paths = token["stream"], "/out-of-scope"
        statuses = [self.node.call("GET", path, b"", bearer(text), statuses=()).status for path in paths]
        expect(f"the answers to {what}", statuses, [401, 401] if token["revoked"] else [200, 403])

    def check_subscriptions(self) -> None:
        subscriptions = self.ledger["subscriptions"]
        listed = [item["id"] for item in self.node.get("/admin/subscriptions")["items"]]
        expect("the list of subscriptions", listed, sorted(subscriptions))
        for name, subscription in subscriptions.items():
            path = f"/__ds/subscriptions/{name}"
            described = self.node.get(path)
            expect(f"the status of {name}", described["status"], "active")
            # Only the definition that a subscription was created with gets 200.
            self.node.call("PUT", path, subscription["definition"], statuses=[200])
            cursors, pending = {}, {}
            for cursor in subscription["cursors"]:
                place = cursor["stream"][1:], cursor["partition"]
                cursors[place] = ds_offset(cursor["offset"])
                if cursor["offset"] < (end := len(self.records(cursor["stream"], cursor["partition"]))):
                    pending[place] = cursors[place], ds_offset(end)
            found = {(link["path"], link.get("partition", 0)): link["acked_offset"] for link in described["streams"]}
            expect(f"the cursors of {name}", found, cursors)
            if pending:
                work = {
                    (link["path"], link.get("partition", 0)): (link["acked_offset"], link["tail_offset"])
                    for link in self.claim(name)["streams"]
                    if link["has_pending"]
                }
                expect(f"the pending work of {name}", work, pending)
            elif cursors:
                raise Failure(f"the ledger leaves {name} no pending work to check")
