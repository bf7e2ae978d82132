use super::*;

/// A search among backends on the ports from 1 up. A socket is the port that it goes to.
struct Story {
    search: Search<u16>,
    balancer: Balancer,
    began: Instant,
    wait: Duration,
    failure: Option<Failure>,
    dialed: Vec<u16>,
}

impl Story {
    fn new(backends: u16, wait_ms: u64) -> Self {
        let began = Instant::now();
        let mut story = Self {
            search: Search::new(began),
            balancer: Balancer::default(),
            began,
            wait: Duration::from_millis(wait_ms),
            failure: None,
            dialed: Vec::new(),
        };
        story.list(1..=backends);
        story
    }

    fn list(&mut self, ports: impl IntoIterator<Item = u16>) {
        self.balancer
            .list(ports.into_iter().map(|port| ([127, 0, 0, 1], port).into()));
    }

    fn at(&mut self, ms: u64) -> Option<u64> {
        let connect = |address: SocketAddr, _| {
            self.dialed.push(address.port());
            self.failure.map_or(Ok(address.port()), Err)
        };
        let now = self.began + Duration::from_millis(ms);
        let next = self
            .search
            .advance(&mut self.balancer, self.wait, now, connect);
        next.map(|next| (next - self.began).as_millis() as u64)
    }

    fn under_way(&self) -> Vec<u16> {
        self.search
            .attempts
            .iter()
            .map(|attempt| attempt.socket)
            .collect()
    }
}

#[test]
fn a_slow_attempt_gets_a_rival_and_can_still_win() {
    let mut story = Story::new(2, 30_000);
    assert_eq!(story.at(0), Some(100));
    assert_eq!(story.at(100), Some(200));
    assert_eq!(story.under_way(), [1, 2]);
    assert_eq!(story.search.accepted(1, &mut story.balancer).unwrap().0, 1);
    assert_eq!(story.search.accepted(2, &mut story.balancer), None);
    assert_eq!(story.balancer.pick_first(story.began).unwrap().1.port(), 2);
}

#[test]
fn with_no_wait_each_backend_still_gets_one_attempt() {
    let mut story = Story::new(20, 0);
    for tag in 1..=20 {
        assert_eq!(story.at(0), Some(100));
        story.search.refused(tag, &mut story.balancer, story.began);
    }
    assert_eq!(story.at(0), None);
    assert_eq!(story.dialed, Vec::from_iter(1..=20));
}

#[test]
fn with_no_wait_a_far_backend_still_gets_time_to_answer() {
    let mut story = Story::new(1, 0);
    assert_eq!(
        [0, 100, 2000].map(|ms| story.at(ms)),
        [Some(100), Some(2000), None]
    );
    assert_eq!(story.dialed, [1]);
}

#[test]
fn later_rounds_are_short_and_reach_every_backend() {
    let mut story = Story::new(20, 1000);
    story.failure = Some(Failure::Backend);
    assert_eq!([0, 10].map(|ms| story.at(ms)), [Some(1000); 2]);
    assert_eq!(story.dialed.drain(..).len(), 20);
    for ms in [25, 50] {
        story.search.begin_round();
        story.at(ms);
    }
    assert_eq!(story.dialed, Vec::from_iter(1..=16));
    assert_eq!(story.at(1000), None);
}

#[test]
fn a_later_attempt_ends_with_the_wait() {
    let mut story = Story::new(0, 1000);
    assert_eq!(story.at(0), Some(1000));
    story.list([1]);
    story.search.begin_round();
    assert_eq!([990, 1000].map(|ms| story.at(ms)), [Some(1000), None]);
}

#[test]
fn silent_backends_cost_few_sockets() {
    let mut story = Story::new(9, 30_000);
    (0..9).for_each(|step| assert!(story.at(step * 100).is_some()));
    assert_eq!(story.under_way(), [1, 7, 8, 9]);
}

#[test]
fn an_attempt_ends_when_its_backend_leaves_the_list() {
    let mut story = Story::new(2, 30_000);
    story.at(0);
    story.list([2]);
    story.at(1);
    assert_eq!(story.under_way(), [2]);
}

#[test]
fn a_shortage_ends_the_round_and_blames_no_backend() {
    let mut story = Story::new(2, 1000);
    story.failure = Some(Failure::Shortage);
    assert_eq!(story.at(0), Some(1000));
    assert!(story.search.is_round_over());
    let picks = [(); 2].map(|()| story.balancer.pick_first(story.began).unwrap().1.port());
    assert_eq!(picks, [2, 1]);
}
