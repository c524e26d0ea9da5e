#pragma once

#include <cstddef>
#include <cstdint>
#include <string>

#include "memory/pages.hpp"
#include "verbs/adapter.hpp"

namespace ib_rma {

struct Registration {
    uint32_t lkey = 0;
    uint32_t rkey = 0;
    void* handle = nullptr;
};

// All that the registration cache knows of an adapter.
class Registrar {
public:
    virtual ~Registrar() = default;

    // Returns 0 or an errno value.
    virtual int register_pages(AddressRange pages, Access access, Registration& result) = 0;
    virtual void deregister(const Registration& registration) noexcept = 0;
    // The most that can be pinned at once, by the cache and everything else in the process.
    virtual size_t byte_limit() const = 0;
    // Why a registration must not outlive its use; empty if it may.
    virtual std::string objection_to_caching() const { return {}; }
};

class AdapterRegistrar final : public Registrar {
public:
    explicit AdapterRegistrar(const Adapter& adapter) : adapter_(adapter) {}

    int register_pages(AddressRange pages, Access access, Registration& result) override;
    void deregister(const Registration& registration) noexcept override;
    size_t byte_limit() const override;
    std::string objection_to_caching() const override;

private:
    const Adapter& adapter_;
};

}  // namespace ib_rma
