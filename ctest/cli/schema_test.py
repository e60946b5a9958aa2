"""Real output conforms to the result schema. Usage: schema_test.py EXECUTABLE SCHEMA"""

import json
import subprocess
import sys
import unittest
from pathlib import Path
from typing import Any

try:
    from jsonschema import Draft202012Validator  # type: ignore[import-untyped, unused-ignore]
except ImportError:
    print("skipped: install jsonschema (Debian's python3-jsonschema)")
    sys.exit(77)

EXECUTABLE = sys.argv[1]
SCHEMA = json.loads(Path(sys.argv[2]).read_text(encoding="utf-8"))


def output(*flags: str) -> Any:
    small = ["-backend=cpu", "-b=2", "-h=2", "-s=40", "-d=16", "-repeat=3", "-jsonfile=-"]
    done = subprocess.run([EXECUTABLE, *small, *flags], capture_output=True, check=False)
    return json.loads(done.stdout)


def faults(document: Any) -> list[str]:
    return [fault.message for fault in Draft202012Validator(SCHEMA).iter_errors(document)]


class ResultSchema(unittest.TestCase):
    def test_is_a_schema(self) -> None:
        Draft202012Validator.check_schema(SCHEMA)

    def test_real_output_conforms(self) -> None:
        statuses = set()
        for flags in (
            ["-s=0,40", "-s_k=0,9", "-h_k=1,3", "-d=16,584", "-mask=0,b:3,0"],
            ["-v=0", "-repeat=auto", "-kernel-filter=cpu"],
            ["-s=9:0", "-s_kpad=8,12", "-bias=e:1", "-dbias", "-p_drop=0.1", "-init-style-v=d"],
            ["-rtol=0", "-atol=0"],
            ["-prec=fp8", "-range_q=4", "-page_block_size=0,3", "-s_knew=-1", "-rotary_dim=4"],
        ):
            document = output(*flags)
            self.assertEqual(faults(document), [])
            statuses |= {result["status"] for result in document["results"]}
        self.assertEqual(statuses, {"pass", "fail", "unverified", "unsupported", "invalid"})

    def test_the_file_of_fuzz_conforms(self) -> None:
        flags = ["fuzz", "-backend=cpu", "-cases=4", "-rtol=0", "-atol=0", "-jsonfile=-"]
        for more, status in ((["-atol=1e9"], "pass"), (["-s=9", "-h=1", "-d=8"], "fail")):
            done = subprocess.run([EXECUTABLE, *flags, *more], capture_output=True, check=False)
            document = json.loads(done.stdout)
            self.assertEqual(faults(document), [])
            self.assertIn(status, {result["status"] for result in document["results"]})
            self.assertEqual(set(document["fuzz"]), set(SCHEMA["$defs"]["fuzz"]["properties"]))

    def test_describes_every_key_that_is_written(self) -> None:
        document = output()
        document["fuzz"] = None
        result = document["results"][0] | {"position": 0}
        for value, schema in (
            (document, SCHEMA),
            (document["device"], SCHEMA["properties"]["device"]),
            (document["method"], SCHEMA["properties"]["method"]),
            (document["check"], SCHEMA["properties"]["check"]),
            (document["shards"] | {"finished": []}, SCHEMA["properties"]["shards"]),
            (result, SCHEMA["$defs"]["result"]),
            (result["problem"], SCHEMA["$defs"]["problem"]),
            (result["validation"]["o"], SCHEMA["$defs"]["check"]),
        ):
            self.assertEqual(set(value), set(schema["properties"]))

    def test_refuses_a_pass_with_no_evidence(self) -> None:
        for key, value in (("validation", {}), ("time_ms", None), ("status", "ok")):
            document = output("-direction=fwd")
            document["results"][0][key] = value
            self.assertNotEqual(faults(document), [], key)


unittest.main(argv=sys.argv[:1])
