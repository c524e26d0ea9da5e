libib_rma_core_la_SOURCES += \
    src/p2p/active_messages.cpp \
    src/p2p/active_messages.hpp \
    src/p2p/fetcher.cpp \
    src/p2p/fetcher.hpp \
    src/p2p/frames.hpp \
    src/p2p/receive.hpp \
    src/p2p/receiver.cpp \
    src/p2p/receiver.hpp \
    src/p2p/sender.cpp \
    src/p2p/sender.hpp \
    src/p2p/stream.hpp
