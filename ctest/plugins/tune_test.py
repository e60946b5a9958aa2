"""`tune` and -tuning, on a plugin whose kernels sleep for 60, 10 and 0 ms."""

import json
import unittest
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from own_kernels import SMALL, WithPlugins

FLAGS = f"-backend=./libodd.so -direction=fwd {SMALL}"
RIGHT = "-kernel-filter=slow|quick"


class Tune(WithPlugins):
    def setUp(self) -> None:
        super().setUp()
        self.set_variable("ODD", "kernels")
        self.table = self.scratch / "fmha_tuning.json"

    def entries(self) -> Any:
        return json.loads(self.table.read_text())["entries"]

    def kernels(self, flags: str) -> list[str]:
        return [r["kernel"] for r in self.results(f"{FLAGS} -tuning={self.table} {flags}")]

    def test_the_fastest_that_passes_wins_and_dispatch_takes_it(self) -> None:
        output = self.call(f"tune {FLAGS} -s=20", 254).stdout
        self.assertRegex(output, r"winner +\S+ ms +quick")
        self.assertRegex(output, r"dropped +- ms +wrong")
        self.assertRegex(output, r"dropped +- ms +crashing")
        (entry,) = self.entries()
        self.assertEqual((entry["kernel"], entry["default_kernel"]), ("quick", "slow"))
        self.assertEqual(self.kernels("-s=20,21 -seed=5 -init=uf"), ["quick", "slow"])
        both = "-s=20 -backend=./libodd.so,untuned=odd"
        self.assertEqual(self.kernels(both), ["quick", "slow"])

    def test_a_default_that_is_best_stays_free_and_a_table_is_added_to(self) -> None:
        self.call(f"tune {FLAGS} {RIGHT} -s=7")
        (self.scratch / "suite.json").write_text('[{"s": [7, 8]}, {"s": 9, "prec": "bf16"}]')
        self.assertIn("2 of 3", self.call(f"tune {FLAGS} {RIGHT} -config=suite.json").stdout)
        self.call(f"tune {FLAGS} {RIGHT} -s=6")
        self.assertEqual([e["kernel"] for e in self.entries()], [None, "quick", "quick"])

    def test_a_kernel_that_is_gone_leaves_the_choice_to_the_backend(self) -> None:
        text = self.call(f"tune {FLAGS} {RIGHT} -s=20 -o -").stdout
        saved = "\ufeff// kept\n" + text.replace('"quick"', '"gone"').replace('"id"', '"ID"')
        self.table.write_text(saved, newline="\r\n")
        (result,) = self.results(f"{FLAGS} -s=20 -tuning={self.table}")
        self.assertEqual((result["kernel"], result["status"]), ("slow", "pass"))
        self.assertIn("-tuning was not used", result["message"])
        self.assertIn("-tuning=", result["command"])

    def test_runs_at_once_keep_each_other_s_entries(self) -> None:
        with ThreadPoolExecutor() as pool:
            list(pool.map(self.call, [f"tune {FLAGS} {RIGHT} -s={s}" for s in (8, 9, 10)]))
        self.assertEqual(len(self.entries()), 3)
        self.call(f"tune {FLAGS} -s=8 -kernel-filter=nothing", 254)
        self.assertEqual({e["kernel"] for e in self.entries()}, {"quick"})

    def test_a_tuned_run_is_neither_rerun_nor_resumed_without_its_table(self) -> None:
        self.call(f"tune {FLAGS} {RIGHT} -s=20")
        self.table.write_text(self.table.read_text().replace("s=20", "s=7"))  # where quick is slow
        self.call(f"{FLAGS} -s=7 -jsonfile=base.json")
        self.call(f"{FLAGS} -s=7 -jsonfile=new.json -tuning={self.table}")
        line = "compare base.json new.json -rerun -backend=./libodd.so"
        self.assertIn("-tuning", self.call(line, 254).stdout)
        self.refusal(f"{FLAGS} -s=7 -jsonfile=new.json -resume", "the version of odd")

    def test_a_table_of_version_1_opens_whole(self) -> None:
        text = Path(__file__).with_name("tuning-1.json").read_text()
        self.table.write_text(text)
        self.call(f"tune {FLAGS} {RIGHT} -s=7")
        self.assertEqual(self.entries()[:-1], json.loads(text)["entries"])

    def test_bad_tables_and_usage(self) -> None:
        entry = {"id": "fwd/b=1", "backend": "odd", "device": "an abacus"}
        for table, part in [
            ({"tuning_version": 2, "entries": []}, "version 2"),
            ({"entries": []}, "tuning_version"),
            ({"tuning_version": 1, "entries": [{**entry, "id": 4}]}, 'entry 1: "id"'),
            ({"tuning_version": 1, "entries": [{**entry, "sm_count": -1}]}, "sm_count"),
            ({"tuning_version": 1, "entries": [{**entry, "spec": {}}]}, '"family" is missing'),
        ]:
            self.table.write_text(json.dumps(table))
            self.refusal(f"{FLAGS} -tuning={self.table}", "-tuning=", part)
            self.refusal(f"tune {FLAGS}", "-o=fmha_tuning.json", part)
            self.assertEqual(json.loads(self.table.read_text()), table)
        self.table.write_text(json.dumps({"tuning_version": 1, "entries": [entry]}))
        self.refusal(f"{FLAGS} -tuning={self.table}", "made on an abacus")
        self.refusal(f"{FLAGS} -tuning=none.json", "cannot be read")
        self.refusal(f"tune {FLAGS} -v=0", "nothing to judge by")
        self.refusal(f"tune {FLAGS} -o no/such/table.json", "cannot be written")
        self.refusal(f"tune {FLAGS} -backend=cpu,emu32", "not one backend")
        self.refusal("tune -backend=./libmine_host.so", "lists no kernels")
        self.refusal(f"tune {FLAGS} -specs=default", "for native")


if __name__ == "__main__":
    unittest.main()
