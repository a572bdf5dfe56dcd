#include "tools/top/screen.hpp"

#include "src/snapshot/explain.hpp"
#include "src/snapshot/words.hpp"
#include "tools/top/views.hpp"

#include <cstdlib>
#include <ctime>
#include <memory>
#include <poll.h>
#include <unistd.h>

#define NCURSES_NOMACROS
#include <curses.h>

namespace weft::tools::top {
namespace {

using Clock = std::chrono::steady_clock;
constexpr int escape_key = 27;

class Terminal {
public:
    Terminal() : screen_(newterm(nullptr, stdout, stdin)) {
        if (!screen_)
            throw std::runtime_error("TERM names no terminal that ncurses knows; set it, or use --once");
        cbreak();
        noecho();
        keypad(stdscr, true);
        set_escdelay(25);
        curs_set(0);
    }

    static size_t width() { return static_cast<size_t>(std::max(COLS, 1)); }
    static size_t height() { return static_cast<size_t>(std::max(LINES, 1)); }

    static void put(size_t row, std::string text, attr_t style = A_NORMAL) {
        text.resize(width(), ' ');
        wattrset(stdscr, static_cast<int>(style));
        mvwaddstr(stdscr, static_cast<int>(row), 0, text.c_str());
    }

    // ERR if none has been pressed by then.
    static int key(Clock::time_point deadline) {
        const auto left = std::chrono::ceil<std::chrono::milliseconds>(deadline - Clock::now()).count();
        wtimeout(stdscr, static_cast<int>(std::max<int64_t>(left, 0)));
        const int key = wgetch(stdscr);
        pollfd input{STDIN_FILENO, 0, 0};
        const bool hung_up = key == ERR && poll(&input, 1, 0) > 0;
        return hung_up ? 'q' : key;
    }

private:
    struct End {
        void operator()(SCREEN* screen) const noexcept {
            endwin();
            delscreen(screen);
        }
    };

    std::unique_ptr<SCREEN, End> screen_;
};

Lines wrapped(const Lines& sentences, size_t width) {
    Lines lines;
    for (const std::string& sentence : sentences) {
        std::string rest = printable(sentence);
        for (size_t cut = 0; rest.size() > width && (cut = rest.rfind(' ', width)) != rest.npos && cut > 2;) {
            lines.push_back(rest.substr(0, cut));
            rest.replace(0, cut, " ");
        }
        lines.push_back(rest);
    }
    return lines;
}

// Lines above a table whose rows can be chosen, and lines below it, which get a third of the height at least.
struct Content {
    Lines above{};
    std::optional<Table> table{};
    Lines below{};
};

struct Page {
    enum class Kind : uint8_t { processes, process, peer, why };

    Kind kind;
    RowKey process{};
    RowKey peer{};
    size_t sort_column = 0;
    bool reversed = false;
    // The cursor follows its row when the order changes.
    RowKey chosen{};
    size_t cursor = 0;
    size_t first_shown = 0;
};

class Screen {
public:
    explicit Screen(uint64_t patience_ms) : patience_ms_(patience_ms) {}

    void show(Reading reading) {
        reading_ = std::move(reading);
        views_.emplace(reading_.processes);
        why_ = reading_.problems;
        for (std::string& sentence : snapshot::explain(reading_.processes, patience_ms_))
            why_.push_back(std::move(sentence));
        read_at_ = std::time(nullptr);
    }

    void draw() {
        Page& page = pages_.back();
        content_ = content_of(page);
        werase(stdscr);
        Terminal::put(0, title(), A_BOLD);
        const size_t end = Terminal::height() - 1;
        if (content_.table)
            draw_with_table(page, end);
        else
            draw_text(page, end);
        Terminal::put(end,
                      std::string(content_.table ? "enter open  s sort  r reverse  " : "") +
                          (pages_.size() > 1 ? "esc back  " : "") + "w why  q quit",
                      A_REVERSE);
        wrefresh(stdscr);
    }

    // Returns false to quit.
    bool press(int key) {
        const auto page_rows = static_cast<ptrdiff_t>(Terminal::height() / 2);
        switch (key) {
        case 'q':
        case 'Q':
            return false;
        case KEY_UP:
        case 'k':
            return step(-1);
        case KEY_DOWN:
        case 'j':
            return step(1);
        case KEY_PPAGE:
            return step(-page_rows);
        case KEY_NPAGE:
        case ' ':
            return step(page_rows);
        case KEY_HOME:
            return step(INT32_MIN);
        case KEY_END:
            return step(INT32_MAX);
        case 's':
        case '>':
            return sort_by_next(true);
        case '<':
            return sort_by_next(false);
        case 'r':
            pages_.back().reversed ^= true;
            return step(INT32_MIN);
        case '\n':
        case KEY_ENTER:
        case KEY_RIGHT:
            return open();
        case 'w':
            if (pages_.back().kind != Page::Kind::why) {
                pages_.push_back({Page::Kind::why});
                return true;
            }
            [[fallthrough]];
        case escape_key:
        case KEY_LEFT:
        case KEY_BACKSPACE:
            if (pages_.size() > 1)
                pages_.pop_back();
            return true;
        default:
            return true;
        }
    }

private:
    std::string title() const {
        std::array<char, 16> time{};
        tm local{};
        std::strftime(time.data(), time.size(), "%T", localtime_r(&read_at_, &local));
        const size_t count = reading_.processes.size();
        const Page& page = pages_.back();
        return std::string("fi_top  ") + time.data() + "  " + snapshot::format_count(count) +
               (count == 1 ? " process" : " processes") +
               (content_.table ? std::string("  sorted by ") + content_.table->columns[page.sort_column].title +
                                     (page.reversed ? ", reversed" : "")
                               : "");
    }

    Content content_of(const Page& page) const {
        const size_t width = Terminal::width();
        if (page.kind == Page::Kind::why)
            return {why_.empty() ? Lines{"No stall found."} : wrapped(why_, width)};
        if (page.kind == Page::Kind::processes)
            return {{}, views_->process_table(), wrapped(why_, width)};
        const auto process = std::ranges::find(reading_.processes, page.process,
                                               [](const Process& each) { return Views::key_of(each); });
        if (process == reading_.processes.end())
            return {{"The process has ended, or has closed its endpoints."}};
        if (page.kind == Page::Kind::process)
            return process_content(*process);
        for (const snapshot::Observed& endpoint : process->endpoints) {
            for (size_t peer = 0; peer != endpoint.peers.size(); ++peer) {
                if (Views::key_of(endpoint, endpoint.peers[peer]) != page.peer)
                    continue;
                Lines lines = views_->describe(*process, endpoint, peer);
                lines.emplace_back();
                for (std::string& line : lines_of(views_->entry_table(*process, {&endpoint, 1}, peer)))
                    lines.push_back(std::move(line));
                return {lines};
            }
        }
        return {{"The endpoint no longer has this peer."}};
    }

    static Lines lines_of(const Table& table) { return table.rows.empty() ? Lines() : table.lines(Terminal::width()); }

    // Of several endpoints, the one with the chosen peer is described.
    Content process_content(const Process& process) const {
        Content content{{Views::describe(process)},
                        views_->peer_table(process, process.endpoints),
                        lines_of(views_->entry_table(process, process.endpoints))};
        const snapshot::Observed* described = process.endpoints.empty() ? nullptr : &process.endpoints.front();
        for (const snapshot::Observed& endpoint : process.endpoints)
            for (const snapshot::Peer& peer : endpoint.peers)
                if (process.endpoints.size() > 1 && Views::key_of(endpoint, peer) == pages_.back().chosen)
                    described = &endpoint;
        if (process.endpoints.size() > 1)
            content.above[0] += "; " + snapshot::format_count(process.endpoints.size(), "endpoint");
        for (std::string& line : described ? Views::describe(process, *described) : Lines())
            content.above.push_back(std::move(line));
        return content;
    }

    void draw_text(Page& page, size_t end) const {
        const Lines& lines = content_.above;
        const size_t room = end - std::min<size_t>(end, 1);
        page.cursor = std::min(page.cursor, lines.size() - std::min(lines.size(), room));
        for (size_t row = 0; row != room && page.cursor + row != lines.size(); ++row)
            Terminal::put(1 + row, lines[page.cursor + row]);
    }

    void draw_with_table(Page& page, size_t end) {
        Table& table = *content_.table;
        table.sort(page.sort_column, page.reversed);
        const auto chosen = std::ranges::find(table.rows, page.chosen, &Row::key);
        page.cursor = chosen != table.rows.end() ? static_cast<size_t>(chosen - table.rows.begin())
                                                 : std::min(page.cursor, std::max<size_t>(table.rows.size(), 1) - 1);
        page.chosen = table.rows.empty() ? RowKey() : table.rows[page.cursor].key;

        size_t row = 1;
        for (const std::string& line : content_.above)
            if (row + 2 < end)
                Terminal::put(row++, line);
        if (row + 1 >= end)
            return;
        const Lines lines = table.lines(Terminal::width());
        Terminal::put(row++, lines[0], A_UNDERLINE);
        const size_t kept = content_.below.empty() ? 0 : std::min(content_.below.size() + 1, (end - row) / 3);
        const size_t shown = std::min(table.rows.size(), end - row - kept);
        page.first_shown = std::min({page.first_shown, page.cursor, table.rows.size() - shown});
        if (shown != 0 && page.cursor >= page.first_shown + shown)
            page.first_shown = page.cursor + 1 - shown;
        for (size_t index = page.first_shown; index != page.first_shown + shown; ++index)
            Terminal::put(row++, lines[1 + index], index == page.cursor ? A_REVERSE : A_NORMAL);
        for (const std::string& line : content_.below)
            if (++row < end)
                Terminal::put(row, line);
    }

    bool step(ptrdiff_t rows) {
        Page& page = pages_.back();
        page.cursor = static_cast<size_t>(std::max<ptrdiff_t>(static_cast<ptrdiff_t>(page.cursor) + rows, 0));
        page.chosen.clear();
        return true;
    }

    // Only among the columns that can be seen.
    bool sort_by_next(bool forward) {
        if (!content_.table)
            return true;
        Page& page = pages_.back();
        std::vector<size_t> columns = content_.table->fitting(Terminal::width());
        if (!forward)
            std::ranges::reverse(columns);
        const auto next = std::ranges::find_if(
            columns, [&](size_t column) { return forward ? column > page.sort_column : column < page.sort_column; });
        page.sort_column = next == columns.end() ? columns.front() : *next;
        page.reversed = false;
        return step(INT32_MIN);
    }

    bool open() {
        const Page page = pages_.back();
        if (content_.table && !page.chosen.empty())
            pages_.push_back(page.kind == Page::Kind::processes ? Page{Page::Kind::process, page.chosen}
                                                                : Page{Page::Kind::peer, page.process, page.chosen});
        return true;
    }

    uint64_t patience_ms_;
    Reading reading_;
    std::optional<Views> views_;
    Lines why_;
    std::time_t read_at_ = 0;
    std::vector<Page> pages_{{Page::Kind::processes}};
    Content content_;
};

} // namespace

void run_screen(const std::function<Reading()>& read, std::chrono::milliseconds interval, uint64_t patience_ms) {
    const Terminal terminal;
    Screen screen(patience_ms);
    for (Clock::time_point due;;) {
        if (Clock::now() >= due) {
            due = Clock::now() + interval;
            screen.show(read());
        }
        screen.draw();
        if (!screen.press(Terminal::key(due)))
            return;
    }
}

} // namespace weft::tools::top
