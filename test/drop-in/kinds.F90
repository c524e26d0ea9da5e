! Messages, reductions and accumulates on Fortran's own datatypes, through the binding that
! -DBINDING names: 77 for mpif.h, 90 for the module mpi, 2008 for mpi_f08.
#if BINDING == 2008
#define HANDLE(kind) type(kind)
#else
#define HANDLE(kind) integer
#endif

program kinds
#if BINDING == 2008
    use mpi_f08
#elif BINDING == 90
    use mpi
#endif
    implicit none
#if BINDING == 77
    include 'mpif.h'
#endif
    integer, parameter :: long = 5000
    integer(MPI_ADDRESS_KIND), parameter :: origin = 0
    integer :: rank, ranks, total, error

    call MPI_Init(error)
    call MPI_Comm_rank(MPI_COMM_WORLD, rank, error)
    call MPI_Comm_size(MPI_COMM_WORLD, ranks, error)
    total = ranks * (ranks + 1) / 2
    call pass_messages()
    call combine(1)
    call combine(long)
    call MPI_Finalize(error)
    if (rank == 0) print '(a)', 'No Errors'

contains

    subroutine check(holds, what, line)
        logical, intent(in) :: holds
        character(*), intent(in) :: what
        integer, intent(in) :: line
        if (.not. holds) then
            print *, 'rank', rank, ': wrong ', what, ' at line', line
            error stop 1
        end if
    end subroutine

    subroutine pass_messages()
        double precision :: sent(long), received(long)
        integer :: i, left
        left = mod(rank + ranks - 1, ranks)
        sent = [(rank * long + i, i = 1, long)]
        call MPI_Sendrecv(sent, long, MPI_DOUBLE_PRECISION, mod(rank + 1, ranks), 0, received, &
                          long, MPI_DOUBLE_PRECISION, MPI_ANY_SOURCE, 0, MPI_COMM_WORLD, &
                          MPI_STATUS_IGNORE, error)
        call check(all(received == [(left * long + i, i = 1, long)]), 'message', __LINE__)
    end subroutine

! Every rank contributes OURS, by a reduction and then by an accumulate onto rank 0's NEUTRAL.
#define COMBINE(DECLARED, SHAPE, DATATYPE, OP, NEUTRAL, OURS, WRONG) \
    block; \
    DECLARED, volatile :: given SHAPE, exposed SHAPE, got SHAPE; \
    given = OURS; \
    exposed = NEUTRAL; \
    call MPI_Allreduce(given, got, n, DATATYPE, OP, MPI_COMM_WORLD, error); \
    call check(.not. any(WRONG), 'reduction', __LINE__); \
    bytes = sizeof(exposed); \
    call MPI_Win_create(exposed, bytes, 1, MPI_INFO_NULL, MPI_COMM_WORLD, window, error); \
    call MPI_Win_fence(0, window, error); \
    call MPI_Accumulate(given, n, DATATYPE, 0, origin, n, DATATYPE, OP, window, error); \
    call MPI_Win_fence(0, window, error); \
    got = NEUTRAL; \
    call MPI_Get_accumulate(given, n, DATATYPE, got, n, DATATYPE, 0, origin, n, DATATYPE, MPI_NO_OP, window, error); \
    call MPI_Win_fence(0, window, error); \
    call MPI_Win_free(window, error); \
    call check(.not. any(WRONG), 'accumulate', __LINE__); \
    end block
#define SUM_OF(DECLARED, DATATYPE, UNIT) COMBINE(DECLARED, (n), DATATYPE, MPI_SUM, 0, (rank + 1) * UNIT, got /= total * UNIT)
#define MAX_OF(DECLARED, DATATYPE) COMBINE(DECLARED, (n), DATATYPE, MPI_MAX, -9, rank - 1, got /= ranks - 2)
#define MAXLOC_OF(DECLARED, DATATYPE) COMBINE(DECLARED, (2 * n), DATATYPE, MPI_MAXLOC, -9, located, got /= winner)

    subroutine combine(n)
        integer, intent(in) :: n
        complex, parameter :: tilted = (1, -2)
        integer(MPI_ADDRESS_KIND) :: bytes
        HANDLE(MPI_Win) :: window
        HANDLE(MPI_Datatype) :: chosen
        integer :: located(2 * n), winner(2 * n)

        SUM_OF(integer, MPI_INTEGER, 1000)
        SUM_OF(integer(1), MPI_INTEGER1, 1)
        SUM_OF(integer(2), MPI_INTEGER2, 100)
        SUM_OF(integer(4), MPI_INTEGER4, 1000)
        SUM_OF(integer(8), MPI_INTEGER8, 5000000000_8)
        SUM_OF(real, MPI_REAL, 0.5)
        SUM_OF(real(4), MPI_REAL4, 0.5)
        SUM_OF(real(8), MPI_REAL8, 0.5)
        SUM_OF(real(16), MPI_REAL16, 0.5)
        SUM_OF(double precision, MPI_DOUBLE_PRECISION, 0.5)
        SUM_OF(complex, MPI_COMPLEX, tilted)
        SUM_OF(complex(4), MPI_COMPLEX8, tilted)
        SUM_OF(complex(8), MPI_COMPLEX16, tilted)
        SUM_OF(complex(8), MPI_DOUBLE_COMPLEX, tilted)
        MAX_OF(integer, MPI_INTEGER)
        MAX_OF(integer(1), MPI_INTEGER1)
        MAX_OF(integer(8), MPI_INTEGER8)
        MAX_OF(real, MPI_REAL)
        MAX_OF(real(16), MPI_REAL16)
        COMBINE(complex(8), (n), MPI_DOUBLE_COMPLEX, MPI_PROD, 1, tilted, got /= tilted**ranks)
        COMBINE(integer, (n), MPI_INTEGER, MPI_BXOR, 0, 2**rank, got /= 2**ranks - 1)
        COMBINE(logical, (n), MPI_LOGICAL, MPI_LOR, .false., rank == 1, .not. got)
        COMBINE(logical, (n), MPI_LOGICAL, MPI_LAND, .true., rank /= 1, got)

        located(1::2) = merge(7, rank, rank == 1)
        located(2::2) = rank
        winner(1::2) = 7
        winner(2::2) = 1
        MAXLOC_OF(integer, MPI_2INTEGER)
        MAXLOC_OF(real, MPI_2REAL)
        MAXLOC_OF(double precision, MPI_2DOUBLE_PRECISION)

        call MPI_Type_create_f90_real(12, MPI_UNDEFINED, chosen, error)
        SUM_OF(real(selected_real_kind(12)), chosen, 0.5)
    end subroutine
end program
