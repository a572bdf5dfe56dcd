// A doubly linked list through its members. It owns nothing and never allocates.
#pragma once

namespace weft {

// A type joins several lists at once through nodes with different tags.
template <class Tag = void>
struct ListNode {
    ListNode* previous = nullptr;
    ListNode* next = nullptr;

    bool linked() const noexcept { return next != nullptr; }

    void unlink() noexcept {
        previous->next = next;
        next->previous = previous;
        next = nullptr;
    }
};

template <class T, class Tag = void>
class List {
public:
    // The member that an iterator is at may be removed or freed.
    class Iterator {
    public:
        explicit Iterator(ListNode<Tag>* at) noexcept : at_(at), next_(at->next) {}
        T& operator*() const noexcept { return static_cast<T&>(*at_); }
        void operator++() noexcept { *this = Iterator(next_); }
        bool operator==(const Iterator& other) const noexcept { return at_ == other.at_; }

    private:
        ListNode<Tag>* at_;
        ListNode<Tag>* next_;
    };

    List() noexcept : ends_{&ends_, &ends_} {}
    List(const List&) = delete;
    List& operator=(const List&) = delete;

    bool empty() const noexcept { return ends_.next == &ends_; }
    T& front() const noexcept { return static_cast<T&>(*ends_.next); }
    T& back() const noexcept { return static_cast<T&>(*ends_.previous); }
    Iterator begin() noexcept { return Iterator(ends_.next); }
    Iterator end() noexcept { return Iterator(&ends_); }

    void push_back(T& member) noexcept { insert(member, *ends_.previous, ends_); }
    void push_front(T& member) noexcept { insert(member, ends_, *ends_.next); }

    T& pop_front() noexcept {
        T& member = front();
        remove(member);
        return member;
    }

    // Adds a member unless it is on a list of this tag already.
    void include(T& member) noexcept {
        if (!holds(member))
            push_back(member);
    }

    static bool holds(const T& member) noexcept { return static_cast<const ListNode<Tag>&>(member).linked(); }
    static void remove(T& member) noexcept { static_cast<ListNode<Tag>&>(member).unlink(); }

    static void exclude(T& member) noexcept {
        if (holds(member))
            remove(member);
    }

private:
    static void insert(ListNode<Tag>& node, ListNode<Tag>& previous, ListNode<Tag>& next) noexcept {
        node.previous = &previous;
        node.next = &next;
        previous.next = &node;
        next.previous = &node;
    }

    ListNode<Tag> ends_;
};

} // namespace weft
