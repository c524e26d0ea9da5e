#include "rma/reduction.hpp"

#include <array>
#include <complex>
#include <cstring>
#include <type_traits>

#include "base/bytes.hpp"

namespace ib_rma::rma {
namespace {

using Reduce = void (*)(std::byte* target, const std::byte* operand, size_t size);

#ifdef __x86_64__
using Quad = __float128;  // long double has the same size, but only 80 bits
#else
using Quad = long double;
#endif

struct ElementType {
    size_t size = 1;
    std::array<Reduce, IB_RMA_REPLACE> reductions{};
};

template <class Value, class Location>
struct [[gnu::packed]] Pair {
    Value value;
    Location location;
};

template <class T, auto Combine>
void reduce(std::byte* __restrict target, const std::byte* __restrict operand, size_t size) {
    const auto combine_at = [&](size_t offset) {
        T left;
        T right;
        std::memcpy(&left, target + offset, sizeof(T));
        std::memcpy(&right, operand + offset, sizeof(T));
        left = static_cast<T>(Combine(left, right));
        std::memcpy(target + offset, &left, sizeof(T));
    };
    size_t offset = 0;
    if constexpr (std::is_arithmetic_v<T> && sizeof(T) <= sizeof(double)) {
        // At -O2 only a loop of constant length becomes vector code.
        constexpr size_t kStride = 64;
        for (; offset + kStride <= size; offset += kStride) {
            for (size_t i = 0; i < kStride / sizeof(T); ++i) {
                combine_at(offset + i * sizeof(T));
            }
        }
    }
    for (; offset < size; offset += sizeof(T)) {
        combine_at(offset);
    }
}

template <class T>
constexpr ElementType summable() {
    ElementType type{sizeof(T)};
    type.reductions[IB_RMA_SUM] = reduce<T, [](T a, T b) { return a + b; }>;
    type.reductions[IB_RMA_PROD] = reduce<T, [](T a, T b) { return a * b; }>;
    return type;
}

template <class T>
constexpr ElementType real(ElementType type = summable<T>()) {
    type.reductions[IB_RMA_MAX] = reduce<T, [](T a, T b) { return a < b ? b : a; }>;
    type.reductions[IB_RMA_MIN] = reduce<T, [](T a, T b) { return b < a ? b : a; }>;
    type.reductions[IB_RMA_LAND] = reduce<T, [](T a, T b) { return a != 0 && b != 0; }>;
    type.reductions[IB_RMA_LOR] = reduce<T, [](T a, T b) { return a != 0 || b != 0; }>;
    type.reductions[IB_RMA_LXOR] = reduce<T, [](T a, T b) { return (a != 0) != (b != 0); }>;
    return type;
}

// Without a sign, sums and products wrap around as the adapter's do.
template <class T>
constexpr ElementType wrapping() {
    ElementType type{sizeof(T)};
    type.reductions[IB_RMA_SUM] = reduce<T, [](uint64_t a, uint64_t b) { return a + b; }>;
    type.reductions[IB_RMA_PROD] = reduce<T, [](uint64_t a, uint64_t b) { return a * b; }>;
    type.reductions[IB_RMA_BAND] = reduce<T, [](T a, T b) { return a & b; }>;
    type.reductions[IB_RMA_BOR] = reduce<T, [](T a, T b) { return a | b; }>;
    type.reductions[IB_RMA_BXOR] = reduce<T, [](T a, T b) { return a ^ b; }>;
    return type;
}

template <class T>
constexpr ElementType integer() {
    return real<T>(wrapping<std::make_unsigned_t<T>>());
}

template <class T>
T with_lower_location(T a, T b) {
    return a.value == b.value && b.location < a.location ? b : a;
}

template <class Value, class Location>
constexpr ElementType located() {
    using T = Pair<Value, Location>;
    ElementType type{sizeof(T)};
    type.reductions[IB_RMA_MAXLOC] =
        reduce<T, [](T a, T b) { return a.value < b.value ? b : with_lower_location(a, b); }>;
    type.reductions[IB_RMA_MINLOC] =
        reduce<T, [](T a, T b) { return b.value < a.value ? b : with_lower_location(a, b); }>;
    return type;
}

// In the order of ib_rma_element.
constexpr std::array<ElementType, IB_RMA_ELEMENTS> kTypes {
    ElementType{}, integer<int8_t>(), integer<int16_t>(), integer<int32_t>(), integer<int64_t>(),
        integer<uint8_t>(), integer<uint16_t>(), integer<uint32_t>(), integer<uint64_t>(),
#if defined(__FLT16_MAX__) && (defined(__x86_64__) || __GNUC__ >= 13)
        real<_Float16>(),
#else
        ElementType{2},
#endif
        real<float>(), real<double>(), real<long double>(), summable<std::complex<float>>(),
        summable<std::complex<double>>(), summable<std::complex<long double>>(),
        located<short, int>(), located<int, int>(), located<long, int>(), located<float, int>(),
        located<double, int>(), located<long double, int>(), located<float, float>(),
        located<double, double>(), real<Quad>(),
};

void apply_packed(ib_rma_operation operation, ib_rma_element element, std::byte* target,
                  const std::byte* operand, std::byte* old, size_t size) {
    if (old != nullptr) {
        copy_bytes(old, target, size);
    }
    if (operation < IB_RMA_REPLACE) {
        kTypes[element].reductions[operation](target, operand, size);
    } else if (operation == IB_RMA_REPLACE || (operation == IB_RMA_COMPARE_AND_SWAP &&
                                               std::memcmp(target, operand + size, size) == 0)) {
        copy_bytes(target, operand, size);
    }
}

}  // namespace

size_t size_of(ib_rma_element element) {
    return kTypes[element].size;
}

bool is_defined(ib_rma_operation operation, ib_rma_element element) {
    return operation >= IB_RMA_REPLACE || kTypes[element].reductions[operation] != nullptr;
}

void apply(ib_rma_operation operation, ib_rma_element element, std::byte* target,
           const std::byte* operand, std::byte* old, size_t size) {
    if (element != IB_RMA_SHORT_INT) {
        apply_packed(operation, element, target, operand, old, size);
        return;
    }
    std::array<std::byte, kShortIntSize> pair{};
    std::memcpy(pair.data(), target, sizeof(short));
    std::memcpy(pair.data() + sizeof(short), target + sizeof(int), sizeof(int));
    apply_packed(operation, element, pair.data(), operand, old, pair.size());
    if (operation != IB_RMA_NO_OP) {
        std::memcpy(target, pair.data(), sizeof(short));
        std::memcpy(target + sizeof(int), pair.data() + sizeof(short), sizeof(int));
    }
}

}  // namespace ib_rma::rma
