"""The Spack recipe builds what maint/quickstart builds. Spack itself is a mock here."""

import re
import runpy
import subprocess
import sys
import unittest
from unittest import mock

from support import PROJECT

RECIPE = PROJECT / "maint/spack/packages/ib-rma/package.py"


def shell(script):
    return subprocess.check_output(["bash", "-ec", script], cwd=PROJECT, text=True).split()


class RecipeTest(unittest.TestCase):
    def setUp(self):
        self.api = mock.MagicMock()
        with mock.patch.dict(sys.modules, {
                "spack.package": self.api,
                "spack_repo.builtin.build_systems.generic": mock.Mock(Package=object)}):
            self.recipe = runpy.run_path(str(RECIPE))["IbRma"]

    def test_sources_are_this_checkout_and_quickstarts_mpich(self):
        url, checksum = shell("unset IB_RMA_MPICH_URL; source maint/lib/mpich-source.sh; "
                              "echo $MPICH_URL ${MPICH_CHECKSUMS[0]}")
        given = self.api.resource.call_args.kwargs
        self.assertEqual((given["url"], given["sha256"]), (url, checksum))
        self.assertEqual(self.recipe.git, PROJECT.as_uri())

    def test_grafts_and_then_configures_as_quickstart_does(self):
        choose = re.search(r"(?ms)^choose_options\(\).*?^}",
                           (PROJECT / "maint/quickstart").read_text())[0]
        given = self.api.resource.call_args.kwargs
        tree = f"/stage/{given['destination']}/{given['placement']}"
        for fortran in "true", "false":
            options = shell(f'{choose}\nprefix=/p fortran={fortran}; choose_options; '
                            'echo "${options[@]}"')
            package = self.recipe()
            package.prefix, package.stage = "/p", mock.Mock(source_path="/stage")
            package.spec, package.module = mock.MagicMock(), mock.Mock()
            package.spec["hwloc"].prefix = "/usr"
            package.spec.satisfies.return_value = fortran == "true"
            self.api.reset_mock()
            package.install(package.spec, package.prefix)
            self.assertEqual([call.args for call in self.api.Executable.mock_calls], [
                ("/stage/maint/graft",), (tree,), (f"{tree}/configure",), tuple(options)])
