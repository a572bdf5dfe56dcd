// What the driver's cases are written with. Each case runs in a process of its own, which has not yet called cuInit.
#pragma once

#include "fabtests/device/cuda.h"
#include "fabtests/device/stand_in.h"

#include <functional>
#include <sys/types.h>

// A CONTRACT case runs on every driver, and a STRICT one only on the stand-in.
#define CONTRACT(name) DEFINE_CASE(name, false)
#define STRICT(name) DEFINE_CASE(name, true)
#define DEFINE_CASE(name, strict)                                                                                      \
    static void name();                                                                                                \
    static const bool name##_added = add_case(#name, name, strict);                                                    \
    static void name()

#define CHECK(...) ((__VA_ARGS__) ? void() : fail(#__VA_ARGS__))
#define CALL(function, ...) reinterpret_cast<decltype(&function)>(symbol(#function))(__VA_ARGS__)
#define GIVES(result, function, ...) expect(result, CALL(function, __VA_ARGS__), #function)
#define OK(function, ...) GIVES(CUDA_SUCCESS, function, __VA_ARGS__)
// For calls whose error code is not documented.
#define REFUSED(function, ...) CHECK(CALL(function, __VA_ARGS__) != CUDA_SUCCESS)

bool add_case(const char* name, void (*body)(), bool strict);
void* symbol(const char* name);
[[noreturn]] void fail(const char* what, const char* file = __builtin_FILE(), int line = __builtin_LINE());
void expect(CUresult wanted, CUresult result, const char* function, const char* file = __builtin_FILE(),
            int line = __builtin_LINE());

// The case's time limit ends a wait that never succeeds.
void eventually(const std::function<bool()>& condition);

// One end of a socket between a process and its child.
class Channel {
public:
    explicit Channel(int fd = -1) : fd_(fd) {}
    Channel(const Channel&) = delete;
    ~Channel();

    template <class T>
    void send(const T& value) const {
        send_bytes(&value, sizeof value);
    }
    template <class T>
    T receive() const {
        T value;
        receive_bytes(&value, sizeof value);
        return value;
    }
    void send_descriptor(int fd) const;
    int receive_descriptor() const;
    // Returns when both ends have called it.
    void meet() const;

protected:
    int fd_;

private:
    void send_bytes(const void* data, size_t size) const;
    void receive_bytes(void* data, size_t size) const;
};

// A child process, with a time limit. To use the driver, it must be made before cuInit. Unless `wait` or `kill` has
// been called, the destructor checks that it ends with success.
class Child : public Channel {
public:
    explicit Child(const std::function<void(const Channel& parent)>& body);
    ~Child();

    // Its status, as waitpid gives it.
    int wait();
    void kill();

private:
    pid_t pid_;
};

bool dies_of(int signal, const std::function<void()>& body);
