// How objects are shared: among threads, and among the objects that are bound to them.
#pragma once

#include <atomic>
#include <memory>
#include <mutex>
#include <utility>

namespace weft {

// Locks nothing where the threading model leaves serialisation to the program.
class OptionalMutex {
public:
    explicit OptionalMutex(bool needed) noexcept : mutex_(needed ? &own_ : nullptr) {}

    bool needed() const noexcept { return current() != nullptr; }
    // From now on this is the same lock as `other`, which must outlive it.
    void share(OptionalMutex& other) noexcept { mutex_ = other.current(); }

    // From now on it locks. Nobody may be between lock() and unlock(), unless it did so already.
    void make_needed() noexcept {
        if (!needed())
            mutex_ = &own_;
    }

    void lock() noexcept {
        if (std::mutex* mutex = current())
            mutex->lock();
    }

    void unlock() noexcept {
        if (std::mutex* mutex = current())
            mutex->unlock();
    }

    // In a forked child: the thread that may have held it has gone.
    void reset() noexcept {
        if (std::mutex* mutex = current())
            std::construct_at(mutex);
    }

private:
    std::mutex* current() const noexcept { return mutex_.load(std::memory_order_relaxed); }

    std::atomic<std::mutex*> mutex_;
    std::mutex own_;
};

// An object that can't be closed while a Use of it exists.
class Usable {
public:
    bool in_use() const noexcept { return users_.load() != 0; }

private:
    template <class T>
    friend class Use;

    std::atomic<size_t> users_{0};
};

template <class T>
class Use {
public:
    Use() = default;
    explicit Use(T* object) noexcept : object_(object) {
        if (object_)
            ++object_->users_;
    }
    Use(const Use& other) noexcept : Use(other.object_) {}
    Use(Use&& other) noexcept : object_(std::exchange(other.object_, nullptr)) {}

    Use& operator=(Use other) noexcept {
        std::swap(object_, other.object_);
        return *this;
    }

    ~Use() {
        if (object_)
            --object_->users_;
    }

    T* get() const noexcept { return object_; }
    T* operator->() const noexcept { return object_; }
    T& operator*() const noexcept { return *object_; }
    explicit operator bool() const noexcept { return object_ != nullptr; }

private:
    T* object_ = nullptr;
};

} // namespace weft
