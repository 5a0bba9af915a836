//! Working through a graph in parallel. `needs` lists, for each vertex, those that come first.

use std::collections::VecDeque;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Condvar, Mutex, PoisonError};

use sluice_eval::Diagnostics;
use sluice_syntax::Diagnostic;

use super::Id;
use crate::{Control, Outcome, locked, unless};

const STACK_BYTES: usize = 16 << 20;

/// A part of a vertex's work that can go on beside the others.
pub type Job<'a> = Box<dyn FnOnce() -> Outcome + Send + 'a>;

/// Which vertices `roots` need, themselves included.
pub fn closure(needs: &[Vec<Id>], roots: impl IntoIterator<Item = Id>) -> Vec<bool> {
    let (mut is_reached, mut open) = (vec![false; needs.len()], Vec::from_iter(roots));
    while let Some(id) = open.pop() {
        if !std::mem::replace(&mut is_reached[id], true) {
            open.extend(&needs[id]);
        }
    }
    is_reached
}

pub fn dependents(needs: &[Vec<Id>], is_wanted: &[bool]) -> Vec<Vec<Id>> {
    let mut dependents = vec![Vec::new(); needs.len()];
    for id in (0..needs.len()).filter(|id| is_wanted[*id]) {
        needs[id].iter().for_each(|need| dependents[*need].push(id));
    }
    dependents
}

/// Each vertex after its needs, or else a cycle.
pub fn sort(needs: &[Vec<Id>]) -> Result<Vec<Id>, Vec<Id>> {
    let dependents = dependents(needs, &vec![true; needs.len()]);
    let mut waits = Vec::from_iter(needs.iter().map(Vec::len));
    let (mut order, mut done) = (Vec::from_iter((0..needs.len()).filter(|id| waits[*id] == 0)), 0);
    while let Some(&id) = order.get(done) {
        done += 1;
        for &dependent in &dependents[id] {
            waits[dependent] -= 1;
            order.extend((waits[dependent] == 0).then_some(dependent));
        }
    }
    let Some(stuck) = waits.iter().position(|it| *it > 0) else { return Ok(order) };
    let next = |id: &Id| needs[*id].iter().copied().find(|need| waits[*need] > 0);
    // After as many steps as there are vertices, the trail is within the cycle.
    let within = std::iter::successors(Some(stuck), next).nth(needs.len()).unwrap_or(stuck);
    let rest = std::iter::successors(next(&within), next).take_while(|id| *id != within);
    Err([within].into_iter().chain(rest).collect())
}

struct Board<'a> {
    /// With no job, the vertex is yet to be opened.
    ready: VecDeque<(Id, Option<Job<'a>>)>,
    /// For each vertex, its unmet needs, and then its unfinished jobs.
    waits: Vec<usize>,
    has_failed: Vec<bool>,
    running: usize,
    errors: Diagnostics,
}

impl<'a> Board<'a> {
    fn settle(&mut self, id: Id, outcome: Outcome<Vec<Job<'a>>>, dependents: &[Id]) {
        match outcome {
            Ok(jobs) => {
                self.waits[id] += jobs.len();
                self.ready.extend(jobs.into_iter().map(|job| (id, Some(job))));
            }
            Err(errors) => {
                self.has_failed[id] = true;
                self.errors.extend(errors);
            }
        }
        self.waits[id] -= 1;
        if self.waits[id] == 0 && !self.has_failed[id] {
            dependents.iter().for_each(|dependent| self.release(*dependent));
        }
    }

    fn release(&mut self, id: Id) {
        match self.waits[id] {
            1 => self.ready.push_back((id, None)),
            _ => self.waits[id] -= 1,
        }
    }
}

/// What needs a vertex that failed is left out, and all else goes on.
pub fn walk<'a>(
    needs: &[Vec<Id>],
    is_wanted: &[bool],
    control: &Control,
    open: impl Fn(Id) -> Outcome<Vec<Job<'a>>> + Sync,
) -> Outcome {
    let (dependents, woken) = (dependents(needs, is_wanted), Condvar::new());
    let board = Mutex::new(Board {
        ready: (0..needs.len())
            .filter(|id| is_wanted[*id] && needs[*id].is_empty())
            .map(|id| (id, None))
            .collect(),
        waits: needs.iter().map(|it| it.len().max(1)).collect(),
        has_failed: vec![false; needs.len()],
        running: 0,
        errors: Vec::new(),
    });
    let work = || {
        let mut held = locked(&board);
        loop {
            let is_idle = |it: &mut Board| it.ready.is_empty() && it.running > 0;
            held = woken.wait_while(held, is_idle).unwrap_or_else(PoisonError::into_inner);
            let Some((id, job)) = held.ready.pop_front().filter(|_| !control.is_stopping()) else {
                return woken.notify_all();
            };
            held.running += 1;
            if !held.ready.is_empty() {
                woken.notify_one();
            }
            drop(held);
            let task = || job.map_or_else(|| open(id), |job| job().map(|()| Vec::new()));
            let outcome = catch_unwind(AssertUnwindSafe(task)).unwrap_or_else(|_| {
                Err(Diagnostic::error(
                    "Internal error",
                    "The engine has a bug. Please report the message above.",
                )
                .into())
            });
            held = locked(&board);
            held.running -= 1;
            held.settle(id, outcome, &dependents[id]);
        }
    };
    std::thread::scope(|scope| {
        // If the system has no more threads to give, fewer will do.
        (1..control.parallelism).for_each(|_| {
            _ = std::thread::Builder::new().stack_size(STACK_BYTES).spawn_scoped(scope, work)
        });
        work();
    });
    let mut errors = std::mem::take(&mut locked(&board).errors);
    errors.sort_by(|a, b| (a.span, &a.address).cmp(&(b.span, &b.address)));
    errors.dedup();
    if control.is_stopping() {
        errors.push(Diagnostic::error(
            "Interrupted",
            "The work that was under way has ended, and no more was begun.",
        ));
    }
    unless(errors)
}
