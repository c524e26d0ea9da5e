# No `api`: from v2 on, a repository's path must contain spack_repo/.
repo:
  namespace: ib_rma
