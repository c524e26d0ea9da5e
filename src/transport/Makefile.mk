libib_rma_core_la_SOURCES += \
    src/transport/choice.cpp \
    src/transport/choice.hpp \
    src/transport/completion_queue.cpp \
    src/transport/completion_queue.hpp \
    src/transport/device_barriers.hpp \
    src/transport/implementations.hpp \
    src/transport/mlx5_dc_initiator.cpp \
    src/transport/mlx5_dc_initiator.hpp \
    src/transport/mlx5_transport.cpp \
    src/transport/mlx5_transport.hpp \
    src/transport/receive_queue.cpp \
    src/transport/receive_queue.hpp \
    src/transport/transport.hpp \
    src/transport/verbs_datagram_port.cpp \
    src/transport/verbs_datagram_port.hpp \
    src/transport/verbs_queue_pair.cpp \
    src/transport/verbs_transport.cpp \
    src/transport/verbs_transport.hpp \
    src/transport/work_request.hpp
