"""For Spack 1.0 or later: spack repo add maint/spack && spack install ib-rma"""

# Spack is not installed where mypy runs.
# mypy: disable-error-code="import, misc"

import os
from pathlib import Path
from typing import Any

from spack.package import (EnvironmentModifications, Executable, LibraryList, Prefix, Spec,
                           conflicts, depends_on, filter_compiler_wrappers, find_libraries,
                           install_tree, license, provides, resource, variant, version, working_dir)
from spack_repo.builtin.build_systems.generic import Package

CHECKOUT = Path(__file__).resolve().parents[4]
MPICH = "mpich-4.2.1"


class IbRma(Package):
    """MPICH with ib-rma, a netmod for InfiniBand and RoCE.

    It builds the last commit of the git checkout that holds this recipe. In an unpacked tarball,
    first run `git init && git add . && git commit -m release`.
    """

    git = CHECKOUT.as_uri()

    license("BSD-2-Clause AND mpich2")

    version("develop")

    # maint/graft looks for no sources of ours in build/.
    resource(name="mpich", destination="build", placement=MPICH,
             url=f"https://www.mpich.org/static/downloads/4.2.1/{MPICH}.tar.gz",
             sha256="23331b2299f287c3419727edc2df8922d7e7abbb9fd0ac74e03b9966f9ad42d7")

    variant("fortran", default=True, description="Build the Fortran bindings and datatypes")

    provides("mpi@:4.1")

    depends_on("c", type="build")
    depends_on("cxx", type="build")
    depends_on("fortran", type="build", when="+fortran")
    conflicts("%gcc@:10", msg="ib-rma needs the C++20 of gcc 11 or later")

    for tool in ("autoconf", "automake", "libtool", "m4", "gmake", "perl", "python@3:"):
        depends_on(tool, type="build")
    # Only headers, but Spack passes the include directories of link dependencies alone.
    depends_on("boost")
    depends_on("nlohmann-json")
    depends_on("cli11")
    depends_on("rdma-core@36:")
    depends_on("hwloc@2:")

    filter_compiler_wrappers("mpicc", "mpicxx", "mpifort", "mpif77", "mpif90", relative_root="bin")

    sanity_check_is_file = ["bin/mpiexec", "bin/ib-rma-info", "include/mpi.h"]

    def configure_options(self) -> list[str]:
        """Those of maint/quickstart."""
        return [f"--prefix={self.prefix}", "--with-device=ch4:ib-rma", "--disable-static",
                f"--with-hwloc={self.spec['hwloc'].prefix}", "--with-datatype-engine=dataloop",
                "--without-yaksa", "--enable-yield=sched_yield",
                *([] if self.spec.satisfies("+fortran") else ["--disable-fortran"])]

    def setup_build_environment(self, env: EnvironmentModifications) -> None:
        # MPICH's configure stops if it sees these.
        for name in ("F90", "F90FLAGS"):
            env.unset(name)

    def install(self, spec: Spec, prefix: Prefix) -> None:
        source = self.stage.source_path
        tree = os.path.join(source, "build", MPICH)
        Executable(os.path.join(source, "maint/graft"))(tree)
        with working_dir(os.path.join(source, "build/mpich"), create=True):
            Executable(os.path.join(tree, "configure"))(*self.configure_options())
            self.module.make()
            # MPICH's rules for its documents start a process for each of some thousand pages.
            self.module.make("install", "INSTALL_DATA_LOCAL_TARGETS=")
        install_tree(os.path.join(tree, "man"), os.path.join(prefix, "share/man"))

    @property
    def libs(self) -> LibraryList:
        """Spack would look for libib-rma."""
        names = ["libmpicxx"] if "cxx" in self.spec.last_query.extra_parameters else []
        names += ["libmpifort"] if self.spec.satisfies("+fortran") else []
        return find_libraries([*names, "libmpi"], root=self.prefix, recursive=True)

    def _wrappers(self) -> dict[str, str]:
        """By the names under which dependents ask for them."""
        commands = {"mpicc": "mpicc", "mpicxx": "mpicxx"}
        if self.spec.satisfies("+fortran"):
            commands |= {"mpifc": "mpifort", "mpif77": "mpif77"}
        return {name: os.path.join(self.prefix, "bin", each) for name, each in commands.items()}

    def setup_dependent_package(self, module: Any, dependent_spec: Spec) -> None:
        for name, path in self._wrappers().items():
            setattr(self.spec, name, path)

    def setup_run_environment(self, env: EnvironmentModifications) -> None:
        env.set("MPI_HOME", self.prefix)
        env.set("SLURM_MPI_TYPE", "pmi2")
        for name, path in self._wrappers().items():
            env.set("MPIF90" if name == "mpifc" else name.upper(), path)

    def setup_dependent_build_environment(self, env: EnvironmentModifications,
                                          dependent_spec: Spec) -> None:
        self.setup_run_environment(env)
        # mpicc must call the dependent's compiler through Spack, which adds the search paths.
        for language in ("cc", "cxx", "fc", "f77"):
            if compiler := getattr(dependent_spec.package.module, f"spack_{language}", None):
                env.set(f"MPICH_{language.upper()}", compiler)
