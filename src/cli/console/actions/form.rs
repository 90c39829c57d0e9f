//! A form that has been sent, and the two ways in which it can go on.

use maud::{Markup, html};

use crate::cli::console::link::Link;
use crate::cli::console::view::{Page, Section};
use crate::grpc::Remote;

pub struct Form<'a> {
    pub remote: &'a Remote,
    /// The page that had the form, with the form's fields.
    pub link: &'a Link,
}

pub enum Outcome {
    Ask(Page),
    Done { notice: String, next: Link },
}

impl Form<'_> {
    pub fn key(&self) -> String {
        self.link.text("key").into()
    }

    pub fn group(&self) -> String {
        self.link.text("group").into()
    }

    pub fn is_confirmed(&self) -> bool {
        self.link.get("confirmed").is_some()
    }

    /// A page whose button sends this form again, confirmed. Enter alone cancels.
    pub fn ask(&self, question: &str, effect: Markup, button: &str) -> Outcome {
        let body = html! {
            section.card.question {
                p { (effect) }
                form.row method="post" action=(self.link.with("confirmed", "yes")) {
                    button.danger { (button) }
                    a.button href=(self.link.base()) autofocus { "Cancel" }
                }
            }
        };
        Outcome::Ask(Page::new(Section::Keys, question, body))
    }

    pub fn done(&self, notice: impl Into<String>) -> Outcome {
        Outcome::Done { notice: notice.into(), next: self.link.base() }
    }
}
