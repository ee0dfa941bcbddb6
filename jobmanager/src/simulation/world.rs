//! The members, the task managers and the network between them, and all that can go wrong there.

use std::collections::{BTreeMap, BTreeSet};

use millrace_proto::{Envelope, JobRecord, JobState, JobStatus};
use millrace_runtime::checkpoint;
use rand::prelude::*;

use super::Bug;
use super::host::{AttemptId, Host, Order};
use super::member::Member;
use super::oracle::{Oracle, assert_partition};
use super::reign::{Input, Reign};
use crate::group::{Seat, member_id};
use crate::scheduler::Event;

const ROUND_MS: u64 = 100;
/// How often in a round messages are passed on.
const HOPS: usize = 4;
const HOSTS: usize = 3;
const JOBS: u32 = 2;
const ROUNDS_TO_HEAL: usize = 600;

#[derive(Clone)]
pub enum Packet {
    Raft(Seat, Seat, Box<Envelope>),
    Order { term: u64, host: String, attempt: AttemptId, order: Order },
    Answer { term: u64, host: String, attempt: AttemptId, event: checkpoint::Event },
}

/// What every member can act on.
#[derive(Default)]
pub struct Shared {
    pub now: u64,
    pub hosts: BTreeMap<String, Host>,
    pub network: Vec<Packet>,
    pub oracle: Oracle,
    pub bug: Option<Bug>,
}

impl Shared {
    /// A task manager, if it obeys the leader of `term`.
    pub fn host_of(&mut self, id: &str, term: u64) -> Option<&mut Host> {
        self.hosts.get_mut(id).filter(|host| host.obeys(term))
    }
}

pub struct World {
    pub shared: Shared,
    members: Vec<Member>,
    /// The directions in which nothing passes.
    cuts: BTreeSet<(Seat, Seat)>,
    /// The chance that a message is lost, that it is repeated, and that it is held back.
    noise: f64,
    random: StdRng,
}

impl World {
    pub fn new(seed: u64, bug: Option<Bug>) -> Self {
        let mut random = StdRng::seed_from_u64(seed);
        let seats = *[1, 3, 3, 3, 3, 5].choose(&mut random).unwrap();
        let members = (0..seats).map(|seat| Member::new(member_id(seat, random.random()), seats));
        let (members, noise) = (members.collect(), random.random_range(0.0..0.08));
        let shared = Shared { now: 1, bug, ..Shared::default() };
        let mut world = Self { shared, members, cuts: BTreeSet::new(), noise, random };
        (0..HOSTS).for_each(|_| world.add_host());
        world
    }

    pub fn faulty_round(&mut self) {
        self.disturb_members();
        self.disturb_hosts();
        self.call();
        self.round();
    }

    /// Ends all faults, and checks that every job comes to run with one owner for each key group.
    pub fn heal(&mut self) {
        (self.cuts, self.noise) = Default::default();
        for member in &mut self.members {
            member.disk.power_cut = None;
            member.start();
        }
        let leaving = self.shared.hosts.iter().filter(|(_, host)| host.is_leaving);
        for id in leaving.map(|(id, _)| id.clone()).collect::<Vec<_>>() {
            self.replace_host(&id);
        }
        let settled = (0..ROUNDS_TO_HEAL).find_map(|_| {
            self.round();
            self.settled_jobs()
        });
        let jobs = settled.unwrap_or_else(|| {
            let logs: Vec<_> = self.members.iter().map(Member::describe).collect();
            panic!("the cluster does not recover:\n{}", logs.join("\n"))
        });
        self.shared.oracle.nothing_is_lost(&jobs);
        for (job, record) in jobs {
            let workers = self.shared.hosts.values().flat_map(|host| &host.workers);
            let workers = workers.filter(|(attempt, _)| attempt.0 == job);
            let ranges: Vec<_> = workers.map(|(_, worker)| worker.key_groups.clone()).collect();
            match record.status.unwrap().state() {
                JobState::Running => assert_partition(ranges),
                _ => assert_eq!(ranges, [], "a worker outlives its job"),
            }
        }
    }

    /// The records, once the group is whole and each job has ended or completes checkpoints.
    fn settled_jobs(&self) -> Option<BTreeMap<String, JobRecord>> {
        let leader = self.members.iter().find(|member| member.reign.is_some())?;
        let (replica, term) = (leader.replica.as_ref()?, leader.reign.as_ref()?.term);
        let is_settled = |record: &JobRecord| {
            let status = record.status.as_ref().unwrap();
            let hosts = &self.shared.hosts;
            let mut workers = status.workers.iter().map(|worker| hosts.get(&worker.task_manager));
            let attempt = (status.id.clone(), record.epoch);
            let is_whole =
                workers.all(|host| host.is_some_and(|it| it.workers.contains_key(&attempt)));
            let is_recent = record.checkpoint.is_some_and(|it| it.epoch == record.epoch);
            status.state().has_ended()
                || (status.state() == JobState::Running && is_whole && is_recent)
        };
        let follows = |member: &Member| member.replica.as_ref().unwrap().leadership();
        let is_settled =
            self.members.iter().all(|it| follows(it).is_some_and(|it| it.term == term))
                && self.is_whole()
                && self.shared.hosts.values().all(|host| host.obeys(term))
                && replica.jobs().values().all(is_settled);
        is_settled.then(|| replica.jobs().clone())
    }

    /// Whether every member knows every other as a voter.
    fn is_whole(&self) -> bool {
        let knows = |member: &Member, id| member.disk.log.snapshot.voters.contains(&id);
        self.members.iter().all(|a| self.members.iter().all(|b| knows(a, b.id())))
    }

    fn disturb_members(&mut self) {
        let seats = self.members.len();
        let leader = self.members.iter().position(|member| member.reign.is_some());
        let any = self.random.random_range(0..seats);
        let seat = leader.filter(|_| self.random.random()).unwrap_or(any);
        match self.random.random_range(0..100) {
            0..3 => self.kill(seat),
            3..5 => self.members[seat].disk.power_cut = Some(self.random.random()),
            5..7 => self.members[seat].is_frozen = true,
            7..10 => self.cuts.extend((0..seats).flat_map(|other| [(seat, other), (other, seat)])),
            10..12 => _ = self.cuts.insert((seat, self.random.random_range(0..seats))),
            12..14 if seats > 1 && self.is_whole() => self.lose_disk(seat),
            14 if self.random.random() => (0..seats).for_each(|seat| self.kill(seat)),
            15..21 => self.cuts.clear(),
            21..35 => self.members.iter_mut().for_each(Member::start),
            _ => {}
        }
    }

    fn kill(&mut self, seat: Seat) {
        self.members[seat].crash();
        for (other, member) in self.members.iter_mut().enumerate() {
            let notices = member.running().filter(|_| !self.cuts.contains(&(seat, other)));
            notices.into_iter().for_each(|replica| replica.lose_contact(seat));
        }
    }

    fn lose_disk(&mut self, seat: Seat) {
        self.kill(seat);
        let id = match self.shared.bug {
            Some(Bug::EmptyMemberKeepsId) => self.members[seat].id(),
            _ => member_id(seat, self.random.random()),
        };
        self.members[seat] = Member::new(id, self.members.len());
        self.shared.oracle.tally.lost_disks += 1;
    }

    fn disturb_hosts(&mut self) {
        let id = self.shared.hosts.keys().choose(&mut self.random).unwrap().clone();
        match self.random.random_range(0..100) {
            0..2 => self.replace_host(&id),
            2..5 => _ = self.disconnect(&id),
            5 => _ = self.shared.hosts.get_mut(&id).unwrap().workers.pop_first(),
            6 => {
                let host = self.shared.hosts.get_mut(&id).unwrap();
                host.is_leaving = true;
                let reign = host.session.and_then(|(term, _)| reign_of(&mut self.members, term));
                reign
                    .into_iter()
                    .for_each(|it| it.tell([Event::Leaving { task_manager: id.clone() }]));
            }
            _ => {}
        }
    }

    fn replace_host(&mut self, id: &str) {
        let _ = self.disconnect(id);
        self.shared.hosts.remove(id);
        self.add_host();
    }

    fn add_host(&mut self) {
        self.shared.hosts.insert(self.random.random::<u32>().to_string(), Host::default());
    }

    fn disconnect(&mut self, id: &str) -> Option<()> {
        let host = self.shared.hosts.get_mut(id)?;
        host.courted = None;
        let ((term, session), task_manager) = (host.session.take()?, id.to_owned());
        reign_of(&mut self.members, term)?.tell([Event::Disconnected { task_manager, session }]);
        Some(())
    }

    /// A client's call to any member that takes itself for the leader. Ids repeat, as in a retry.
    fn call(&mut self) {
        let job = format!("job-{}", self.random.random_range(0..JOBS));
        let (min, max) = (self.random.random_range(1..=3), self.random.random_range(3..=4));
        let event = match self.random.random_range(0..100) {
            0..25 => {
                let (id, min_parallelism, max_parallelism) = (job.clone(), min, max);
                let status = JobStatus { id, min_parallelism, max_parallelism, ..<_>::default() };
                let record = JobRecord { status: Some(status), lineage: job, ..<_>::default() };
                Event::Submitted(Box::new(record))
            }
            25..32 => Event::Rescale { job, min, max: min },
            32 => Event::Cancel { job },
            _ => return,
        };
        let reigns = self.members.iter_mut().flat_map(|member| &mut member.reign);
        reigns.choose(&mut self.random).into_iter().for_each(|reign| reign.tell([event.clone()]));
    }

    fn round(&mut self) {
        self.shared.now += ROUND_MS;
        self.register_hosts();
        for member in &mut self.members {
            if member.running().map(|replica| replica.tick()).is_some() {
                member.reign.iter_mut().for_each(|reign| reign.tick(&mut self.shared));
                member.work(&mut self.shared);
            }
        }
        for _ in 0..HOPS {
            let mut packets = std::mem::take(&mut self.shared.network);
            packets.shuffle(&mut self.random);
            packets.into_iter().for_each(|packet| self.carry(packet));
        }
    }

    fn register_hosts(&mut self) {
        for (id, host) in &mut self.shared.hosts {
            let term = host.courted.or(host.session.map(|(term, _)| term));
            if term.and_then(|term| reign_of(&mut self.members, term)).is_none() {
                let reigns = self.members.iter_mut().flat_map(|member| &mut member.reign);
                let mut reign = reigns.choose(&mut self.random);
                reign.iter_mut().for_each(|it| it.inputs.push_back(Input::Register(id.clone())));
                (host.session, host.courted) = (None, reign.map(|reign| reign.term));
            }
        }
    }

    fn carry(&mut self, packet: Packet) {
        let [is_lost, is_repeated, is_late] = [(); 3].map(|()| self.random.random_bool(self.noise));
        if is_repeated || is_late {
            self.shared.network.push(packet.clone());
        }
        match packet {
            _ if is_late => {}
            Packet::Raft(from, to, _) if is_lost || self.cuts.contains(&(from, to)) => {}
            // A stream loses a message only by breaking.
            Packet::Order { host, .. } | Packet::Answer { host, .. } if is_lost => {
                _ = self.disconnect(&host);
            }
            packet => _ = self.deliver(packet),
        }
    }

    fn deliver(&mut self, packet: Packet) -> Option<()> {
        let shared = &mut self.shared;
        match packet {
            Packet::Raft(_, to, envelope) => {
                self.members[to].running()?.receive(&envelope).unwrap();
                self.members[to].work(shared);
            }
            Packet::Order { term, host, attempt, order } => {
                let obeying = shared.hosts.get_mut(&host).filter(|host| host.obeys(term))?;
                let event = obeying.obey(&attempt, order, &mut shared.oracle)?;
                shared.network.push(Packet::Answer { term, host, attempt, event });
            }
            Packet::Answer { term, attempt, event, .. } => {
                reign_of(&mut self.members, term)?.hear(&attempt, event, shared);
            }
        }
        Some(())
    }
}

fn reign_of(members: &mut [Member], term: u64) -> Option<&mut Reign> {
    members.iter_mut().flat_map(|member| &mut member.reign).find(|reign| reign.term == term)
}
