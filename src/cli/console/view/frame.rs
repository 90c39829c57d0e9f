//! What is around every page.

use maud::{DOCTYPE, Markup, html};

use super::text::{name, readable};
use crate::api::{Error, Reason};
use crate::cli::console::link::Link;

#[derive(Clone, Copy, PartialEq)]
pub enum Section {
    Overview,
    Keys,
    Trends,
}

pub struct Page {
    pub section: Option<Section>,
    pub title: String,
    /// The pages above this one.
    pub parents: Vec<(String, Link)>,
    /// Labels and buttons, beside the title.
    pub tools: Markup,
    pub body: Markup,
}

impl Page {
    pub fn new(section: impl Into<Option<Section>>, title: &str, body: Markup) -> Self {
        Self {
            section: section.into(),
            title: title.into(),
            parents: Vec::new(),
            tools: html! {},
            body,
        }
    }

    /// A page about a part of a key.
    pub fn under_key(key: &str, title: &str, body: Markup) -> Self {
        let parents = vec![("Keys".into(), Link::to("keys")), (key.into(), Link::to_key(key))];
        Self { parents, ..Self::new(Section::Keys, title, body) }
    }

    /// `server` is the address that calls go to.
    pub fn frame(self, request: &Link, server: &str) -> Markup {
        html! {
            (DOCTYPE)
            html lang="en" {
                head {
                    meta charset="utf-8";
                    meta name="viewport" content="width=device-width, initial-scale=1";
                    title { (readable(&self.title)) " · Fourfold" }
                    link rel="icon" href="icon.svg";
                    link rel="stylesheet" href="console.css";
                    script src="console.js" {}
                }
                body {
                    a.skip href="#main" { "Skip to the content" }
                    (top_bar(self.section, server))
                    p #stale .banner.warning role="alert" hidden {}
                    main #main tabindex="-1" {
                        (self.heading())
                        @if let Some(notice) = request.get("notice") {
                            p.banner.good role="status" { (notice) }
                        }
                        @if let Some(error) = request.get("error") {
                            p.banner.bad role="alert" { (sentence(error)) }
                        }
                        (self.body)
                    }
                }
            }
        }
    }

    fn heading(&self) -> Markup {
        html! {
            @if !self.parents.is_empty() {
                nav.parents aria-label="Pages above" {
                    @for (title, link) in &self.parents { a href=(link) { (name(title)) } }
                }
            }
            div.heading { h1 { (name(&self.title)) } (self.tools) }
        }
    }
}

fn top_bar(current: Option<Section>, server: &str) -> Markup {
    let sections = [
        (Section::Overview, "Overview", ""),
        (Section::Keys, "Keys", "keys"),
        (Section::Trends, "Trends", "trends"),
    ];
    html! {
        header {
            span.brand { img src="icon.svg" alt="" width="22" height="22"; "Fourfold" }
            nav aria-label="Sections" {
                @for (section, title, page) in sections {
                    a href=(Link::to(page)) aria-current=[(current == Some(section)).then_some("page")] { (title) }
                }
            }
            span #server title="The server that this console is a client of" { (server) }
            form role="search" action=(Link::to("keys")) {
                input #find type="search" name="pattern" placeholder="Find a key  ( / )" aria-label="Find a key";
            }
            span #activity role="status" {}
            button #pause type="button" aria-pressed="false" hidden { "Pause" }
            button #theme type="button" { "Theme" }
        }
    }
}

/// The server's messages start in lower case, and have no full stop.
fn sentence(message: &str) -> Markup {
    html! { span.sentence { (message) "." } }
}

pub fn failure(error: &Error, link: &Link) -> Page {
    let (title, advice) = match error.reason {
        Reason::NoSuchKey | Reason::NoGroup | Reason::NoSuchMember => {
            ("Not found", "It may have expired, or been deleted.")
        }
        Reason::Unauthenticated | Reason::PermissionDenied => {
            ("Not allowed", "The console has the rights of the token that it was started with.")
        }
        Reason::InvalidArgument | Reason::TooLarge | Reason::WrongType => {
            ("That cannot be shown", "Go back, and change what you asked for.")
        }
        _ => ("The server gave no answer", "Nothing is known about what this page would show."),
    };
    let body = html! {
        section.card.empty {
            p #failure role="alert" { (sentence(&error.message)) }
            p.quiet { (advice) }
            p { a.button href=(link) { "Try again" } }
        }
    };
    Page::new(None, title, body)
}
