//! Who sits where in the group, and who has been heard from.
//!
//! A seat is a place in `--peers`. An id stands for one data folder: a member that comes back
//! empty has a new one, and so cannot break a promise that its former self made.

use millrace_proto::Envelope;

/// A member's place in the sorted `--peers`.
pub type Seat = usize;

/// The id for a new data folder.
pub fn member_id(seat: Seat, random: u64) -> u64 {
    (random | 1) << 8 | seat as u64
}

pub fn seat_of(id: u64) -> Seat {
    (id & 0xff) as Seat
}

/// What has last come from each seat.
pub struct Roster {
    own: u64,
    contacts: Vec<Contact>,
    /// After how many ticks of silence a member counts as out of reach.
    patience: usize,
}

#[derive(Clone, Default)]
struct Contact {
    id: u64,
    /// The ticks left until it counts as out of reach.
    credit: usize,
    /// It was in no group at a time when this member already had its id.
    is_empty: bool,
}

impl Roster {
    pub fn new(own: u64, seats: usize, patience: usize) -> Self {
        let mut contacts = vec![Contact::default(); seats];
        contacts[seat_of(own)] = Contact { id: own, credit: usize::MAX, is_empty: true };
        Self { own, contacts, patience }
    }

    /// Notes the sender, and says whether it is the one that holds its seat: a newcomer does not
    /// push out a member that is still heard from.
    pub fn hear(&mut self, envelope: &Envelope) -> bool {
        let Some(contact) = self.contacts.get_mut(seat_of(envelope.from)) else { return false };
        if envelope.from == self.own || (contact.id != envelope.from && contact.credit > 0) {
            return false;
        }
        let is_empty = envelope.group == 0 && envelope.to == self.own;
        *contact = Contact { id: envelope.from, credit: self.patience, is_empty };
        true
    }

    pub fn tick(&mut self) {
        self.contacts.iter_mut().for_each(|c| c.credit = c.credit.saturating_sub(1));
    }

    pub fn lose(&mut self, seat: Seat) {
        self.contacts.get_mut(seat).into_iter().for_each(|contact| contact.credit = 0);
    }

    /// By seat.
    pub fn reachable(&self) -> impl Iterator<Item = bool> {
        self.contacts.iter().map(|contact| contact.credit > 0)
    }

    /// The other seats, each with the id last heard from there.
    pub fn others(&self) -> impl Iterator<Item = (Seat, u64)> {
        self.contacts.iter().map(|contact| contact.id).enumerate().filter(|(_, id)| *id != self.own)
    }

    /// The voters of a new group, if this member, being in none, is to found one. A majority of
    /// empty members is not enough, since the only one that remembers might be the one missing.
    pub fn founders(&self) -> Option<Vec<u64>> {
        let may_found = seat_of(self.own) == 0 && self.contacts.iter().all(|c| c.is_empty);
        may_found.then(|| self.contacts.iter().map(|contact| contact.id).collect())
    }
}
