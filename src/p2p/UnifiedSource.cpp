#include "active_messages.cpp"
#include "fetcher.cpp"
#include "receiver.cpp"
#include "sender.cpp"
