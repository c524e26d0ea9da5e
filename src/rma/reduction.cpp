#include "rma/reduction.hpp"

#include <array>
#include <cmath>
#include <complex>
#include <cstring>
#include <type_traits>

#include "base/bytes.hpp"

namespace ib_rma::rma {
namespace {

using Reduce = void (*)(std::byte* result, const std::byte* value, const std::byte* operand,
                        size_t size);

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

// At -O2 only a loop of constant length becomes vector code.
constexpr size_t kStride = 64;

template <class T, auto Combine, size_t Count>
[[gnu::always_inline]] inline size_t in_steps(std::byte* result, const std::byte* value,
                                              const std::byte* operand, size_t offset,
                                              size_t size) {
    for (; offset + Count * sizeof(T) <= size; offset += Count * sizeof(T)) {
#pragma GCC ivdep
        for (size_t index = 0; index < Count; ++index) {
            const size_t at = offset + index * sizeof(T);
            T left;
            T right;
            std::memcpy(&left, value + at, sizeof(T));
            std::memcpy(&right, operand + at, sizeof(T));
            left = static_cast<T>(Combine(left, right));
            std::memcpy(result + at, &left, sizeof(T));
        }
    }
    return offset;
}

#ifdef __x86_64__
// Wider vectors would gain nothing where the data comes from a cache, and slow some processors.
template <class T, auto Combine>
[[gnu::target("avx2")]] size_t with_avx2(std::byte* result, const std::byte* value,
                                         const std::byte* operand, size_t size) {
    return in_steps<T, Combine, kStride / sizeof(T)>(result, value, operand, 0, size);
}
#endif

template <class T, auto Combine>
void kernel(std::byte* result, const std::byte* value, const std::byte* operand, size_t size) {
    size_t done = 0;
    if constexpr (std::is_arithmetic_v<T> && sizeof(T) <= sizeof(double)) {
#ifdef __x86_64__
        if (size >= kStride && __builtin_cpu_supports("avx2")) {
            done = with_avx2<T, Combine>(result, value, operand, size);
        }
#endif
        done = in_steps<T, Combine, kStride / sizeof(T)>(result, value, operand, done, size);
    }
    in_steps<T, Combine, 1>(result, value, operand, done, size);
}

// Of two NaNs an instruction returns its first, and each form of the loop may have them in another
// order. So that all give the same bits, both operands are then made the same.
template <class T>
[[gnu::always_inline]] inline T second_operand(T a, T b) {
    if constexpr (std::is_floating_point_v<T>) {
        return std::isnan(a) ? a : b;
    }
    return b;
}

template <class T>
constexpr ElementType summable() {
    ElementType type{sizeof(T)};
    type.reductions[IB_RMA_SUM] = kernel<T, [](T a, T b) { return a + second_operand(a, b); }>;
    type.reductions[IB_RMA_PROD] = kernel<T, [](T a, T b) { return a * second_operand(a, b); }>;
    return type;
}

template <class T>
constexpr ElementType real(ElementType type = summable<T>()) {
    type.reductions[IB_RMA_MAX] = kernel<T, [](T a, T b) { return a < b ? b : a; }>;
    type.reductions[IB_RMA_MIN] = kernel<T, [](T a, T b) { return b < a ? b : a; }>;
    type.reductions[IB_RMA_LAND] = kernel<T, [](T a, T b) { return a != 0 && b != 0; }>;
    type.reductions[IB_RMA_LOR] = kernel<T, [](T a, T b) { return a != 0 || b != 0; }>;
    type.reductions[IB_RMA_LXOR] = kernel<T, [](T a, T b) { return (a != 0) != (b != 0); }>;
    return type;
}

// Without a sign, sums and products wrap around as the adapter's do.
template <class T>
constexpr ElementType wrapping() {
    ElementType type{sizeof(T)};
    type.reductions[IB_RMA_SUM] = kernel<T, [](uint64_t a, uint64_t b) { return a + b; }>;
    type.reductions[IB_RMA_PROD] = kernel<T, [](uint64_t a, uint64_t b) { return a * b; }>;
    type.reductions[IB_RMA_BAND] = kernel<T, [](T a, T b) { return a & b; }>;
    type.reductions[IB_RMA_BOR] = kernel<T, [](T a, T b) { return a | b; }>;
    type.reductions[IB_RMA_BXOR] = kernel<T, [](T a, T b) { return a ^ b; }>;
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
        kernel<T, [](T a, T b) { return a.value < b.value ? b : with_lower_location(a, b); }>;
    type.reductions[IB_RMA_MINLOC] =
        kernel<T, [](T a, T b) { return b.value < a.value ? b : with_lower_location(a, b); }>;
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
        kTypes[element].reductions[operation](target, target, operand, size);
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

void reduce(ib_rma_operation operation, ib_rma_element element, std::byte* result,
            const std::byte* value, const std::byte* operand, size_t size) {
    kTypes[element].reductions[operation](result, value, operand, size);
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
