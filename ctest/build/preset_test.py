"""The scripts choose their preset by the machine."""

import unittest

from machine import ROOT, Machine


def chosen(machine: Machine, asked: str = "", dev: str = "") -> str:
    script = 'source "$0"; echo "$preset ${build##*/}"'
    library = ROOT / "scripts/lib/build.sh"
    words = ["bash", "-euo", "pipefail", "-c", script, str(library)]
    return machine.run(*words, FMHA_PRESET=asked, FMHA_DEV=dev)[1]


class Preset(unittest.TestCase):
    def test_hip_is_for_an_amd_gpu_without_cuda(self) -> None:
        self.assertEqual(chosen(Machine(amd="gfx90a")), "hip build-hip")
        self.assertEqual(chosen(Machine(amd="gfx1100")), "hip build-hip")
        self.assertEqual(chosen(Machine(amd="gfx90a", nvidia="9.0")), "default build")
        self.assertEqual(chosen(Machine()), "default build")

    def test_a_card_with_kernels_goes_before_one_without(self) -> None:
        self.assertEqual(chosen(Machine(amd="gfx1036 gfx90a", nvidia="7.5")), "hip build-hip")
        self.assertEqual(chosen(Machine(amd="gfx90a", nvidia="7.5 8.0")), "default build")
        self.assertEqual(chosen(Machine(amd="gfx1100", nvidia="7.5")), "default build")

    def test_the_environment_overrides_the_machine(self) -> None:
        self.assertEqual(chosen(Machine(amd="gfx90a"), "cpu"), "cpu build-cpu")
        self.assertIn("FMHA_PRESET=rocm is no preset", chosen(Machine(amd="gfx90a"), "rocm"))

    def test_naming_instances_takes_a_directory_of_its_own(self) -> None:
        self.assertEqual(chosen(Machine(nvidia="9.0"), dev="hopper_fwd"), "dev build-dev")


if __name__ == "__main__":
    unittest.main()
