//! The screen of `top`.

use std::cmp::Reverse;
use std::time::{SystemTime, UNIX_EPOCH};

use ratatui::Frame;
use ratatui::crossterm::event::KeyCode;
use ratatui::layout::{Constraint, Layout, Rect};
use ratatui::style::Stylize;
use ratatui::text::Line;
use ratatui::widgets::{Block, Borders, Paragraph, Row, Sparkline, Table, TableState};

use crate::base::units::{format_bytes, format_change, format_count, format_ns};
use crate::cli::sheet::{self, UNMEASURED};
use crate::record::{Branch, Moment, OpenScope, Profile, SpaceSummary};
use crate::report::compare::{measured_spaces, path_name};
use crate::report::holds::Holds;
use crate::report::page::{printable, shortened, wrapped};
use crate::report::sites;
use crate::{Space, Summary};

/// A capture that has not been written for this long is not of a running program.
const STALE_NS: u64 = 5_000_000_000;
const MOST_WARNING_LINES: usize = 10;
const MOST_OPEN_LINES: usize = 3;
const PAGE: u16 = 10;
const KEYS: &str = "q quit   tab space   v sites   s sort   p pause   ↑ ↓ scroll";

#[derive(Clone, Copy, Default, PartialEq)]
enum Order {
    #[default]
    Tree,
    Held,
    Peak,
    Net,
}

#[derive(Default)]
pub(in crate::cli) struct View {
    pub is_paused: bool,
    summary: Option<Summary>,
    /// Why the latest reading failed. The one before it stays on the screen.
    trouble: Option<String>,
    /// `None` follows the main space.
    space: Option<String>,
    order: Order,
    /// Whether it shows the other of the two tables: sites come first where there are no scopes.
    is_switched: bool,
    table: TableState,
}

impl View {
    pub fn update(&mut self, reading: Result<Summary, String>) {
        self.trouble = reading.map(|summary| self.summary = Some(summary)).err();
    }

    pub fn press(&mut self, key: KeyCode) {
        match key {
            KeyCode::Tab | KeyCode::Right => self.space = self.neighbour(1),
            KeyCode::BackTab | KeyCode::Left => self.space = self.neighbour(-1),
            KeyCode::Char('p' | ' ') => self.is_paused ^= true,
            KeyCode::Char('v') => self.is_switched ^= true,
            KeyCode::Char('s') => {
                self.order = match self.order {
                    Order::Tree => Order::Held,
                    Order::Held => Order::Peak,
                    Order::Peak => Order::Net,
                    Order::Net => Order::Tree,
                };
            }
            KeyCode::Down | KeyCode::Char('j') => self.table.select_next(),
            KeyCode::Up | KeyCode::Char('k') => self.table.select_previous(),
            KeyCode::PageDown => self.table.scroll_down_by(PAGE),
            KeyCode::PageUp => self.table.scroll_up_by(PAGE),
            KeyCode::Home => self.table.select_first(),
            KeyCode::End => self.table.select_last(),
            _ => {}
        }
    }

    /// The measured spaces, and which of them is shown.
    fn spaces<'a>(&self, profile: &'a Profile) -> (Vec<&'a SpaceSummary>, usize) {
        let spaces: Vec<_> = measured_spaces(profile).collect();
        let wanted = self.space.as_ref().or(profile.peak_space.as_ref());
        let shown = spaces.iter().position(|space| Some(&space.name) == wanted);
        (spaces, shown.unwrap_or(0))
    }

    fn neighbour(&self, step: isize) -> Option<String> {
        let (spaces, shown) = self.spaces(self.summary.as_ref()?.profile());
        let next = (shown + spaces.len()).checked_add_signed(step)?;
        Some(spaces[next.checked_rem(spaces.len())?].name.clone())
    }

    pub fn draw(&mut self, frame: &mut Frame<'_>) {
        let [body, foot] =
            Layout::vertical([Constraint::Fill(1), Constraint::Length(1)]).areas(frame.area());
        frame.render_widget(Line::from(KEYS).dim(), foot);
        let Some(profile) = self.summary.as_ref().map(Summary::profile) else {
            let trouble = self.trouble.as_deref().unwrap_or("");
            return frame.render_widget(line(&format!("Waiting: {trouble}")), body);
        };
        let (spaces, shown) = self.spaces(profile);
        let mut head = vec![line(&title(profile, self.is_paused)).bold()];
        if let Some(trouble) = &self.trouble {
            head.push(line(&format!("! {trouble}")).yellow());
        }
        let listed = spaces.iter().enumerate().skip(shown.saturating_sub(5));
        head.extend(listed.take(6).map(|(at, space)| level(space, at == shown)));
        head.extend(notes(profile, body.width));
        let space = spaces.get(shown);
        let history = space.and_then(|space| history(profile, &space.name, body.width));
        let history = history.unwrap_or_default();
        let chart_height = if history.is_empty() {
            0
        } else {
            (body.height / 4).min(8)
        };
        let heights = [
            Constraint::Length(head.len() as u16),
            Constraint::Length(chart_height),
            Constraint::Fill(1),
        ];
        let [top, chart, rest]: [Rect; 3] = Layout::vertical(heights).areas(body);
        frame.render_widget(Paragraph::new(head), top);
        let Some(space) = space else {
            return frame.render_widget(line("No space is measured."), rest);
        };
        let rule = |title: String| Block::new().borders(Borders::TOP).title(line(&title));
        let highest = history.iter().copied().max().unwrap_or(0);
        // The widget multiplies its values by its height.
        let share = |&bytes: &u64| (1000.0 * bytes as f64 / highest.max(1) as f64) as u64;
        let title = format!(
            "{} over the run, up to {} ",
            space.name,
            format_bytes(highest)
        );
        let sparkline = Sparkline::default().data(history.iter().map(share));
        frame.render_widget(sparkline.max(1000).cyan().block(rule(title)), chart);
        let order = match self.order {
            Order::Tree => "as a tree",
            Order::Held => "by held",
            Order::Peak => "by peak",
            Order::Net => "by net",
        };
        let table = if profile.scopes.is_empty() != self.is_switched {
            held_by_site(profile, space, rest)
                .block(rule(format!("sites in {}, by held ", space.name)))
        } else {
            scopes(profile, space, self.order)
                .block(rule(format!("scopes in {}, {order} ", space.name)))
        };
        frame.render_stateful_widget(table, rest, &mut self.table);
    }
}

fn line(text: &str) -> Line<'static> {
    Line::from(shortened(&printable(text), 1000))
}

fn title(profile: &Profile, is_paused: bool) -> String {
    let Some(process) = &profile.process else {
        return "gpumemprof top".into();
    };
    let now = SystemTime::now()
        .duration_since(UNIX_EPOCH)
        .map_or(0, |time| time.as_nanos() as u64);
    let written = process.unfinished_at_unix_ns;
    let state = match written.map(|written| now.saturating_sub(written)) {
        _ if is_paused => "paused".into(),
        None => "finished".into(),
        Some(..STALE_NS) => "running".into(),
        Some(age) => format!(
            "silent for {}, so probably killed or stopped",
            format_ns(age)
        ),
    };
    let mut name = format!("{}, pid {}", process.program, process.pid);
    if let Some(rank) = process.rank {
        name += &format!(", rank {rank}");
    }
    format!("{name}, {}: {state}", format_ns(process.elapsed_ns))
}

fn level(space: &SpaceSummary, is_shown: bool) -> Line<'static> {
    let (name, precision, now) = (&space.name, space.precision, sheet::size(space.live_bytes));
    let peak = space.peak_bytes.map(|bytes| sheet::peak(bytes, precision));
    let peak = peak.as_deref().unwrap_or(UNMEASURED);
    let mark = if is_shown { '>' } else { ' ' };
    let mut text = format!("{mark} {name:<8} {precision:<9}  now {now:>10}  peak {peak:>11}");
    if let Some(bytes) = space.capacity_bytes {
        text += &format!("  of {}", format_bytes(bytes));
    }
    let text = line(&text);
    if is_shown { text.cyan() } else { text }
}

fn notes(profile: &Profile, columns: u16) -> impl Iterator<Item = Line<'static>> {
    let failure = profile.failures.last().map(|failure| {
        let (size, space) = (format_bytes(failure.requested_bytes), &failure.space);
        format!("! out of memory: a request for {size} failed in {space}")
    });
    let findings = profile.findings.iter().take(2);
    let findings = findings.map(|finding| format!("! {}: {}", finding.kind, finding.message));
    let wrap = move |text: String| wrapped(&printable(&text), columns.into());
    let warnings = failure.into_iter().chain(findings).flat_map(wrap);
    let threads = profile.process.iter().flat_map(|it| &it.open_scopes);
    let open = threads
        .filter(|open| !open.is_empty())
        .map(|open| line(&format!("in {}", OpenScope::chain(open))));
    let warnings = warnings
        .take(MOST_WARNING_LINES)
        .map(|text| line(&text).yellow());
    warnings.chain(open.take(MOST_OPEN_LINES))
}

/// The highest level in each column's share of the run.
fn history(profile: &Profile, space: &str, columns: u16) -> Option<Vec<u64>> {
    let timeline = profile.timeline.as_ref()?;
    let levels = timeline.levels.iter().find(|it| it.space == space)?;
    let (mut points, mut level) = (levels.points.iter().peekable(), 0);
    let column = |column: u16| {
        let end = u128::from(timeline.end_ns) * u128::from(column) / u128::from(columns);
        let mut highest = level;
        while let Some(point) = points.next_if(|point| u128::from(point.ns) <= end) {
            (level, highest) = (point.bytes, highest.max(point.bytes));
        }
        highest
    };
    Some((1..=columns).map(column).collect())
}

fn held_by_site(profile: &Profile, space: &SpaceSummary, area: Rect) -> Table<'static> {
    const FIGURE_COLUMNS: u16 = 11;
    let leaves = sites::leaves(&profile.sites.of(&space.name), Moment::Now);
    let rows = sites::tree::rows(
        &leaves,
        usize::from(area.height).saturating_sub(2).max(4),
        1,
    );
    let columns = usize::from(area.width.saturating_sub(2 * (FIGURE_COLUMNS + 1)));
    let cells = |name: &str, held: String, error: String| {
        Row::new([
            line(name),
            Line::from(held).right_aligned(),
            Line::from(error).right_aligned(),
        ])
    };
    let rows = rows
        .iter()
        .zip(sites::branches(&rows))
        .map(|(row, indent)| {
            let name = indent + &row.label(columns.saturating_sub(3 * row.depth));
            cells(
                &name,
                format_bytes(row.held.bytes),
                sites::margin(row.held).unwrap_or_default(),
            )
        });
    let widths =
        std::iter::once(Constraint::Fill(1)).chain([Constraint::Length(FIGURE_COLUMNS); 2]);
    Table::new(rows, widths)
        .header(cells("site", "held".into(), "error".into()).dim())
        .row_highlight_style(ratatui::style::Style::new().reversed())
}

fn scopes(profile: &Profile, space: &SpaceSummary, order: Order) -> Table<'static> {
    let roots = Branch::grow(&profile.scopes, &|members| members > 4);
    let (holds, mut rows) = (Holds::of(profile, space, &roots), Vec::new());
    let mut waiting: Vec<&Branch> = roots.iter().rev().collect();
    while let Some(branch @ Branch { row, children }) = waiting.pop() {
        rows.push((row, row.memory_so_far(&space.name), holds.by(branch)));
        waiting.extend(children.iter().rev());
    }
    // A rise of RSS is the whole process's, and a sum of them is no scope's doing.
    let is_rss = space.is(Space::RSS);
    rows.sort_by_key(|(_, memory, held)| {
        Reverse(match order {
            Order::Tree => None,
            Order::Held => held.map(|held| i128::from(held.bytes)),
            Order::Peak => memory.map(|memory| memory.peak_bytes.into()),
            Order::Net => memory.map(|memory| memory.net_bytes.into()),
        })
    });
    let cells = |name: Line<'static>, figures: [String; 4]| {
        let figures = figures.map(|figure| Line::from(figure).right_aligned());
        Row::new(std::iter::once(name).chain(figures))
    };
    let rows = rows.into_iter().map(|(row, memory, held)| {
        let name = match order {
            Order::Tree => "  ".repeat(row.path.len() - 1) + row.name(),
            _ => path_name(&row.path),
        };
        let peak = memory.map(|memory| sheet::peak(memory.peak_bytes, memory.precision));
        let net = memory
            .filter(|_| !is_rss)
            .map(|memory| format_change(memory.net_bytes));
        let [held, peak, net] = [held.map(|held| held.text()), peak, net]
            .map(|cell| cell.unwrap_or_else(|| UNMEASURED.into()));
        let name = if row.open_calls > 0 {
            line(&format!("{name} (open)")).bold()
        } else {
            line(&name)
        };
        let calls = format_count(row.calls);
        cells(name, [calls, held, peak, net])
    });
    let widths = std::iter::once(Constraint::Fill(1)).chain([Constraint::Length(12); 4]);
    let headings = [
        "calls",
        "holds",
        if is_rss { "process rose" } else { "peak" },
        "net",
    ]
    .map(String::from);
    Table::new(rows, widths)
        .header(cells("scope".into(), headings).dim())
        .row_highlight_style(ratatui::style::Style::new().reversed())
}
