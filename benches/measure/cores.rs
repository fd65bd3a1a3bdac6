//! One core for the server, and another for its clients.

use nix::{
    sched::{CpuSet, sched_getaffinity, sched_setaffinity},
    unistd::{Pid, gettid},
};

/// While it lives, the processes that this thread starts have one core, and the other threads another.
pub struct SeparateCores {
    allowed: CpuSet,
}

fn confine_threads(cores_of: impl Fn(Pid) -> CpuSet) {
    for entry in std::fs::read_dir("/proc/self/task").unwrap() {
        let thread = Pid::from_raw(entry.unwrap().file_name().to_str().unwrap().parse().unwrap());
        match sched_setaffinity(thread, &cores_of(thread)) {
            Ok(()) | Err(nix::Error::ESRCH) => {}
            Err(error) => panic!("cannot choose a thread's cores: {error}"),
        }
    }
}

impl SeparateCores {
    pub fn new() -> Self {
        let allowed = sched_getaffinity(gettid()).unwrap();
        let mut cores = (0..CpuSet::count()).filter(|core| allowed.is_set(*core).unwrap());
        let [server, clients] = [(); 2].map(|()| {
            let mut only = CpuSet::new();
            only.set(cores.next().expect("this needs two cores")).unwrap();
            only
        });
        confine_threads(|thread| if thread == gettid() { clients } else { server });
        Self { allowed }
    }
}

impl Drop for SeparateCores {
    fn drop(&mut self) {
        confine_threads(|_| self.allowed);
    }
}
