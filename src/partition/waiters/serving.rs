//! Which waiters of a line become deliveries, and for how many entries.

use super::state::{SERVED_AT_ONCE, State};
use crate::engine::stream::GroupView;
use crate::format::proposal::Action;
use crate::partition::line::{Line, Supply, Ticket};
use crate::partition::pass::Pass;

/// How long entries are left for a consumer at another node, before it is taken to have gone.
const DEFERRAL_MS: u64 = 250;

impl State {
    /// Tells a waiter of a new deadline. Tells the other nodes of one that they take to have gone.
    pub fn update(&mut self, ticket: Ticket, key: &str, view: &GroupView, pass: &mut Pass) {
        let Some(waiter) = self.waiters.get(&ticket) else { return };
        if waiter.has_missed_deadline_change(key, view) {
            self.remove(ticket).into_iter().for_each(|waiter| waiter.tell_deadline(key, view));
        } else if waiter.delivery.node != 0 && !view.is_subscribed(&waiter.fetch.consumer) {
            pass.deliveries
                .extend(self.remove(ticket).map(|waiter| waiter.into_submission(0, true)));
        }
    }

    /// As `update`, for those of a line that can need it.
    pub fn update_all(&mut self, key: &str, group: &str, view: &GroupView, pass: &mut Pass) {
        let Some(line) = self.line_mut(key, group) else { return };
        let old_ms = std::mem::replace(&mut line.ack_deadline_ms, view.ack_deadline_ms());
        let count = match line.node {
            _ if old_ms != line.ack_deadline_ms => usize::MAX,
            0 => 0,
            // Only a consumer that has waited long is left entries, and so missed.
            _ => SERVED_AT_ONCE,
        };
        for ticket in Vec::from_iter(line.tickets().take(count)) {
            self.update(ticket, key, view, pass);
        }
        while let Some(&ticket) = self.line(key, group).and_then(|line| line.running_dry.first())
            && let Some(waiter) = self.remove(ticket)
        {
            waiter.answer(Vec::new());
        }
    }

    pub fn recheck_full(&mut self, key: &str, group: &str, view: &GroupView) {
        let has_capacity = |ticket: &Ticket| self.waiters[ticket].has_capacity(view);
        let full = self.line(key, group).into_iter().flat_map(|line| &line.full);
        for ticket in full.copied().filter(has_capacity).collect::<Vec<_>>() {
            self.refile(key, group, ticket, true);
        }
    }

    fn refile(&mut self, key: &str, group: &str, ticket: Ticket, has_capacity: bool) {
        if let Some(line) = self.by_key.get_mut(key).and_then(|it| it.by_group.get_mut(group)) {
            line.leave(ticket, &self.waiters[&ticket]);
            line.join(ticket, &self.waiters[&ticket], has_capacity);
        }
    }

    pub fn serve(
        &mut self,
        key: &str,
        group: &str,
        view: &GroupView,
        now_ms: u64,
        pass: &mut Pass,
    ) {
        // Retries go first to consumers that have missed no deadline, since one that has may be hung.
        for spares_stuck in [true, false] {
            let served_before = pass.deliveries.len();
            self.share_out((key, group), Supply::Suspects { view, spares_stuck }, pass);
            self.share_out((key, group), Supply::Retries { view, spares_stuck }, pass);
            if pass.deliveries.len() > served_before {
                break;
            }
        }
        self.serve_backlog((key, group), view, now_ms, pass);
        while let Some(&(idle_ms, ticket)) =
            self.line(key, group).and_then(|it| it.claiming.first())
            && let Some(due_ms) = view.claimable_at_ms(idle_ms)
        {
            if due_ms > now_ms {
                return self.review_at(key, due_ms);
            }
            if self.waiters[&ticket].has_capacity(view) {
                return pass
                    .deliveries
                    .extend(self.remove(ticket).map(|it| it.into_submission(u64::MAX, false)));
            }
            self.refile(key, group, ticket, false);
        }
    }

    fn serve_backlog(
        &mut self,
        (key, group): (&str, &str),
        view: &GroupView,
        now_ms: u64,
        pass: &mut Pass,
    ) {
        let Some(line) = self.line_mut(key, group) else { return };
        line.ack_deadline_ms = view.ack_deadline_ms();
        line.is_shared = line.node != 0 && view.has_subscribers_beyond(line.node);
        let backlog = if line.is_shared && !line.ready.is_empty() {
            Supply::Backlog(view).entries()
        } else {
            0
        };
        if backlog == 0 {
            line.deferred_ms = None;
            return self.share_out((key, group), Supply::Backlog(view), pass);
        }
        // The time can have been taken back since.
        let since_ms =
            *line.deferred_ms.insert(line.deferred_ms.map_or(now_ms, |ms| ms.min(now_ms)));
        let (here, elsewhere): (Vec<_>, Vec<_>) =
            view.shares(backlog).partition(|(_, share)| share.node == line.node);
        if now_ms < since_ms + DEFERRAL_MS {
            let quota = here.iter().map(|(_, share)| share.entries).sum();
            self.share_out((key, group), Supply::Quota(view, quota), pass);
            return self.review_at(key, since_ms + DEFERRAL_MS);
        }

        line.deferred_ms = None;
        let absent = elsewhere.iter().filter(|(consumer, _)| consumer.seen_ms < since_ms);
        let absent = Vec::from_iter(absent.map(|(consumer, _)| consumer.name.to_string()));
        while let Some(&first) = self.line(key, group).and_then(|line| line.ready.first())
            && !self.waiters[&first].has_capacity(view)
        {
            self.refile(key, group, first, false);
        }
        // Otherwise each of them would wait for those consumers in its turn.
        let others =
            if absent.is_empty() { Vec::new() } else { self.quiet_streams_of_first(key, group) };
        let served_before = pass.deliveries.len();
        self.share_out((key, group), Supply::Backlog(view), pass);
        if let Some(first) = pass.deliveries.get_mut(served_before)
            && let Some(Action::Delivery(delivery)) = &mut first.proposal.action
        {
            delivery.absent = absent;
            delivery.fetch.get_or_insert_default().streams.extend(others);
        }
    }

    /// Divides entries evenly among the ready waiters.
    pub fn share_out(&mut self, (key, group): (&str, &str), supply: Supply, pass: &mut Pass) {
        if self.line(key, group).is_none_or(|line| line.ready.is_empty()) {
            return;
        }
        let promised = if supply.is_new() { pass.promised(key, group) } else { 0 };
        let mut entries = supply.entries().saturating_sub(promised);
        let served_before = pass.deliveries.len();
        while entries > 0
            && pass.deliveries.len() - served_before < SERVED_AT_ONCE
            && let Some(Line { ready, .. }) = self.line(key, group)
            && let Some(&ticket) = ready.iter().find(|it| supply.is_for(&self.waiters[it]))
        {
            let waiter = &self.waiters[&ticket];
            if !supply.fits(waiter) {
                self.refile(key, group, ticket, false);
                continue;
            }
            let share = supply.share(entries, waiter, ready.len());
            entries = entries.saturating_sub(share.min(waiter.most_entries()));
            pass.promise_other_streams(waiter, key);
            pass.deliveries.extend(
                self.remove(ticket).map(|waiter| waiter.into_submission(share, supply.is_new())),
            );
        }
    }
}
