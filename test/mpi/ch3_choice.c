/* MPIR_CVAR_NEMESIS_NETMOD chooses between ib-rma and tcp, which stays on the loopback interface.
 * The argument is the netmod that must run. Only tcp can spawn. */
// RUN: name=default on=ib needs=ch3 args=ib-rma
// RUN: name=named on=ib needs=ch3 args=ib-rma MPIR_CVAR_NEMESIS_NETMOD=ib-rma
// RUN: name=tcp on=ib needs=tcp launcher='-iface lo' args=tcp MPIR_CVAR_NEMESIS_NETMOD=tcp
// RUN: name=no-adapter on=none needs=tcp launcher='-iface lo' args=tcp
// RUN: name=cramped on=ib needs=tcp launcher='-iface lo' args=tcp CRAMPED=1 expect='^No Errors$'
//      expect='the job runs on tcp, since rank 0 may lock too little memory. Raise ulimit -l'
// RUN: name=named-no-adapter on=none needs=ch3 args=ib-rma MPIR_CVAR_NEMESIS_NETMOD=ib-rma fails
//      expect='ib-rma: rank [01]: .*adapter'
// RUN: name=unknown on=ib needs=ch3 args=ib-rma MPIR_CVAR_NEMESIS_NETMOD=ibrma fails
//      expect='MPIR_CVAR_NEMESIS_NETMOD=ibrma is not a netmod; built in: ib-rma'
#include "check.h"
#include "memlock.h"

static int spawn(char** argv, MPI_Comm* children) {
    MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
    return MPI_Comm_spawn(argv[0], argv + 1, 1, MPI_INFO_NULL, 0, MPI_COMM_WORLD, children,
                          MPI_ERRCODES_IGNORE);
}

static void check_refused(int code) {
    char text[MPI_MAX_ERROR_STRING];
    int length;
    MPI_Error_string(code, text, &length);
    CHECK_EQ(error_class(code), MPI_ERR_UNSUPPORTED_OPERATION);
    CHECK(strstr(text, "Use ch4:ib-rma, or the tcp netmod") != NULL);
}

int main(int argc, char** argv) {
    if (getenv("CRAMPED") != NULL) {
        limit_locked_memory(MIB);
    }
    test_start(1);
    CHECK(argc == 2);
    MPI_Comm other;
    MPI_Comm_get_parent(&other);
    if (other != MPI_COMM_NULL) {
        MPI_Barrier(other);
        MPI_Comm_disconnect(&other);
        return MPI_Finalize();
    }

    const bool is_ours = strcmp(argv[1], "ib-rma") == 0;
    char *outgoing = allocate(MIB), *incoming = allocate(MIB);
    fill(outgoing, MIB, rank);
    MPI_Sendrecv(outgoing, MIB, MPI_BYTE, 1 - rank, 0, incoming, MIB, MPI_BYTE, 1 - rank, 0,
                 MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    CHECK_PATTERN(incoming, MIB, 1 - rank);
    CHECK_EQ(counted("rendezvous_read"), is_ours);
    CHECK_EQ(counted("work_requests") > 0, is_ours);

    if (is_ours) {
        char port[MPI_MAX_PORT_NAME] = "none";
        check_refused(spawn(argv, &other));
        check_refused(MPI_Comm_accept(port, MPI_INFO_NULL, 0, MPI_COMM_WORLD, &other));
        check_refused(MPI_Comm_connect(port, MPI_INFO_NULL, 0, MPI_COMM_WORLD, &other));
        check_refused(MPI_Open_port(MPI_INFO_NULL, port));
    } else {
        CHECK_EQ(spawn(argv, &other), MPI_SUCCESS);
        MPI_Barrier(other);
        MPI_Comm_disconnect(&other);
    }
    free(outgoing);
    free(incoming);
    return test_end();
}
