//! How many reads one provider may have in flight.
//!
//! The limit is judged after each round, which is as many reads as the limit allows. It grows while
//! the reads take their usual time, and shrinks when they take longer or the cloud throttles them.

use std::collections::{BTreeMap, HashMap};
use std::time::{Duration, Instant};

use sluice_engine_value::Text;

/// A provider that answers sooner than this waits for the processor, so more reads would not help.
const INSTANT: Duration = Duration::from_millis(20);
/// A cloud's SDK retries a throttled call by itself, which shows only as a wait of about this long.
const RETRY_WAIT: Duration = Duration::from_secs(1);
/// A type's usual time is the lowest median of this many reads, so that one quick read sets no bar.
const SAMPLE: usize = 5;
const FEWEST: usize = 2;

/// A read in flight.
pub struct Ticket(u64);

#[derive(Clone, Copy, PartialEq)]
enum Pace {
    Instant,
    Usual,
    Slow,
    Stalled,
}

#[derive(Default)]
struct UsualTime {
    lowest_median: Option<Duration>,
    sample: Vec<Duration>,
}

impl UsualTime {
    fn add(&mut self, took: Duration) {
        self.sample.insert(self.sample.partition_point(|other| *other < took), took);
        if self.sample.len() == SAMPLE {
            let median = self.sample[SAMPLE / 2];
            self.lowest_median = Some(self.lowest_median.map_or(median, |it| it.min(median)));
            self.sample.clear();
        }
    }

    fn get(&self) -> Option<Duration> {
        self.lowest_median.or(self.sample.get(self.sample.len() / 2).copied())
    }
}

pub struct ReadLimit {
    allowed: usize,
    /// The limit at the start. Reads that are only slow never take it lower.
    first: usize,
    most: usize,
    /// The first ticket after the limit last shrank. Earlier reads say nothing about the new limit.
    backed_off_at: Option<u64>,
    next_ticket: u64,
    /// The resource type and the start of each read in flight, by its ticket.
    in_flight: BTreeMap<u64, (Text, Instant)>,
    usual: HashMap<Text, UsualTime>,
    round: Vec<Pace>,
}

impl ReadLimit {
    pub fn new(first: usize, most: usize) -> Self {
        Self {
            allowed: first,
            first,
            most,
            backed_off_at: None,
            next_ticket: 0,
            in_flight: BTreeMap::new(),
            usual: HashMap::new(),
            round: Vec::new(),
        }
    }

    pub fn allowed(&self) -> usize {
        self.allowed
    }

    pub fn has_room(&self) -> bool {
        self.in_flight.len() < self.allowed
    }

    pub fn begin(&mut self, kind: Text, now: Instant) -> Ticket {
        let ticket = self.next_ticket;
        self.next_ticket += 1;
        self.in_flight.insert(ticket, (kind, now));
        Ticket(ticket)
    }

    /// Ends a read that has failed, or was never made. Its time says nothing.
    pub fn abandon(&mut self, ticket: Ticket) {
        self.in_flight.remove(&ticket.0);
    }

    pub fn end_throttled(&mut self, ticket: Ticket) {
        if self.counts(ticket.0) {
            self.back_off((self.allowed / 2).max(1));
        }
        self.abandon(ticket);
    }

    pub fn end(&mut self, ticket: Ticket, now: Instant) {
        let ended = self.in_flight.remove(&ticket.0).filter(|_| self.counts(ticket.0));
        let Some((kind, start)) = ended else { return };
        self.round.push(self.pace(&kind, now - start));
        self.usual.entry(kind).or_default().add(now - start);
        if self.round.len() >= self.allowed {
            self.end_round(now);
        }
    }

    fn counts(&self, ticket: u64) -> bool {
        Some(ticket) >= self.backed_off_at
    }

    fn pace(&self, kind: &Text, took: Duration) -> Pace {
        match self.usual.get(kind).and_then(UsualTime::get) {
            _ if took < INSTANT => Pace::Instant,
            Some(usual) if took > 3 * usual + RETRY_WAIT => Pace::Stalled,
            Some(usual) if took > 2 * usual => Pace::Slow,
            _ => Pace::Usual,
        }
    }

    fn end_round(&mut self, now: Instant) {
        // The quick reads end first, so those that are overdue count too.
        let mut round = std::mem::take(&mut self.round);
        let in_flight = self.in_flight.range(self.backed_off_at.unwrap_or(0)..);
        let so_far = in_flight.map(|(_, (kind, start))| self.pace(kind, now - *start));
        round.extend(so_far.filter(|pace| matches!(pace, Pace::Slow | Pace::Stalled)));
        let percent = |pace| 100 * round.iter().filter(|it| **it == pace).count() / round.len();
        let (stalled, slow) = (percent(Pace::Stalled), percent(Pace::Slow));
        if stalled > 10 {
            self.shrink((self.allowed / 2).max(FEWEST));
        } else if stalled + slow > 33 {
            self.shrink((self.allowed * 3 / 4).max(self.first));
        } else if stalled + slow <= 10 && (percent(Pace::Instant) < 50 || self.allowed < self.first)
        {
            let step =
                if self.backed_off_at.is_some() { 1 + self.allowed / 8 } else { self.allowed };
            self.allowed = (self.allowed + step).min(self.most);
        }
    }

    fn shrink(&mut self, to: usize) {
        if to < self.allowed {
            self.back_off(to);
        } else {
            // So few reads cannot be the cause: these objects take longer than the earlier ones did.
            self.usual.clear();
        }
    }

    fn back_off(&mut self, to: usize) {
        self.allowed = to;
        self.backed_off_at = Some(self.next_ticket);
        self.round.clear();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Plays rounds of reads. `millis` is given how many are in flight. Returns each round's size.
    fn rounds(limit: &mut ReadLimit, number: usize, millis: impl Fn(usize) -> u64) -> Vec<usize> {
        let now = Instant::now();
        let round = |_| {
            let mut tickets = Vec::new();
            while limit.has_room() {
                tickets.push(limit.begin("role".into(), now));
            }
            let size = tickets.len();
            for ticket in tickets {
                limit.end(ticket, now + Duration::from_millis(millis(size)));
            }
            size
        };
        (0..number).map(round).collect()
    }

    #[test]
    fn it_doubles_while_the_cloud_keeps_up_and_stops_at_the_cap() {
        assert_eq!(rounds(&mut ReadLimit::new(10, 64), 5, |_| 150), [10, 20, 40, 64, 64]);
        assert_eq!(rounds(&mut ReadLimit::new(3, 3), 3, |_| 150), [3, 3, 3]);
    }

    #[test]
    fn a_provider_that_answers_at_once_gets_no_more() {
        assert_eq!(rounds(&mut ReadLimit::new(10, 64), 3, |_| 2), [10, 10, 10]);
    }

    #[test]
    fn it_stays_near_the_point_at_which_answers_slow_down() {
        let sizes = rounds(&mut ReadLimit::new(10, 64), 40, |size| 10 * size.max(15) as u64);
        assert!(sizes[4..].iter().all(|size| (20..=36).contains(size)), "{sizes:?}");
    }

    #[test]
    fn retries_inside_the_provider_take_it_below_the_start() {
        let mut limit = ReadLimit::new(10, 64);
        rounds(&mut limit, 1, |_| 150);
        let sizes = rounds(&mut limit, 12, |size| if size > 4 { 3_000 } else { 150 });
        assert_eq!(sizes[..4], [20, 10, 5, 2]);
        assert!(sizes[4..].iter().all(|size| *size <= 5), "{sizes:?}");
    }

    #[test]
    fn it_recovers_when_later_objects_are_slower_by_nature() {
        let mut limit = ReadLimit::new(10, 64);
        rounds(&mut limit, 1, |_| 50);
        assert_eq!(rounds(&mut limit, 40, |_| 4_000).last(), Some(&64));
    }

    #[test]
    fn throttled_reads_that_began_together_halve_it_once() {
        let (mut limit, now) = (ReadLimit::new(10, 64), Instant::now());
        let tickets = Vec::from_iter((0..10).map(|_| limit.begin("role".into(), now)));
        tickets.into_iter().for_each(|ticket| limit.end_throttled(ticket));
        assert_eq!(rounds(&mut limit, 3, |_| 150), [5, 6, 7]);
    }
}
