//! Cards, tables, tabs and forms.

use maud::{Markup, Render, html};

use crate::cli::console::link::Link;

/// The rows of a table in one page.
pub const PAGE_ROWS: usize = 50;

#[derive(Clone, Copy, PartialEq)]
pub enum Tone {
    Plain,
    Good,
    Warning,
    Bad,
}

impl Tone {
    /// This tone, or none.
    pub fn when(self, holds: bool) -> Self {
        if holds { self } else { Self::Plain }
    }
}

impl Render for Tone {
    fn render_to(&self, html: &mut String) {
        html.push_str(match self {
            Self::Plain => "plain",
            Self::Good => "good",
            Self::Warning => "warning",
            Self::Bad => "bad",
        });
    }
}

pub fn badge(tone: Tone, text: impl Render) -> Markup {
    html! { span class={ "badge " (tone) } { (text) } }
}

pub fn card(title: &str, body: Markup) -> Markup {
    html! { section.card { h2 { (title) } (body) } }
}

/// One of a `dl.figures`.
pub fn figure(label: &str, value: impl Render) -> Markup {
    noted_figure(label, value, Tone::Plain, "")
}

pub fn noted_figure(label: &str, value: impl Render, tone: Tone, note: impl Render) -> Markup {
    html! { div { dt { (label) } dd class=(tone) { (value) } dd.note { (note) } } }
}

pub fn empty(fact: &str, advice: impl Render) -> Markup {
    html! { div.empty { p { (fact) } p.quiet { (advice) } } }
}

/// A heading that starts with `#` is of numbers, which stand to the right.
pub fn table(headings: &[&str], rows: Markup) -> Markup {
    html! {
        div.scrolls {
            table {
                thead { tr {
                    @for heading in headings {
                        th.number[heading.starts_with('#')] scope="col" { (heading.trim_start_matches('#')) }
                    }
                } }
                tbody { (rows) }
            }
        }
    }
}

/// Each tab has its `view`, its title, and perhaps a count.
pub fn tabs(link: &Link, current: &str, tabs: &[(&str, &str, Option<u64>)]) -> Markup {
    html! {
        nav.tabs aria-label="Views" {
            @for &(view, title, count) in tabs {
                a href=(link.view(view)) aria-current=[(view == current).then_some("page")] {
                    (title)
                    @if let Some(count) = count { " " span.count { (super::numbers::short(count as f64)) } }
                }
            }
        }
    }
}

/// For a list whose page begins at the parameter `start`.
pub fn pager(link: &Link, next: Option<impl ToString>) -> Markup {
    html! {
        @if link.get("start").is_some() || next.is_some() {
            nav.pager aria-label="Pages" {
                @if link.get("start").is_some() { a.button href=(link.without(&["start"])) { "First page" } }
                @if let Some(next) = next { a.button rel="next" href=(link.with("start", next)) { "Next page" } }
            }
        }
    }
}

/// A labelled box for text, with what was last typed there.
pub fn input(link: &Link, name: &str, label: &str, example: &str) -> Markup {
    html! {
        label { span { (label) } input name=(name) value=(link.text(name)) placeholder=(example) spellcheck="false"; }
    }
}

/// A form of one button. `link` has what the action needs.
pub fn action_button(link: &Link, action: &str, label: &str) -> Markup {
    html! { form.inline method="post" action=(link) { button name="action" value=(action) { (label) } } }
}

/// How full something is, from 0 to 1.
pub fn share_bar(share: f64) -> Markup {
    html! {
        svg.share width="72" height="6" aria-hidden="true" {
            rect.track width="100%" height="6" rx="3" {}
            rect width={ (format!("{:.1}", 100.0 * share.clamp(0.0, 1.0))) "%" } height="6" rx="3" {}
        }
    }
}

pub const SHADES: usize = 7;

/// The class that colours a share from 0 to 1. Only nothing at all has the first.
pub fn shade(share: f64) -> String {
    format!("shade{}", (share * SHADES as f64).ceil().clamp(0.0, SHADES as f64) as usize)
}

pub fn shade_legend(least: &str, most: &str) -> Markup {
    html! {
        span.shades { (least) @for shade in 1..=SHADES { i class={ "shade" (shade) } {} } (most) }
    }
}
