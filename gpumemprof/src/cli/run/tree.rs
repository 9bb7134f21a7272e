//! A process and its descendants.

use std::collections::HashMap;

use sysinfo::{
    Pid, Process, ProcessRefreshKind, ProcessStatus, ProcessesToUpdate, System, UpdateKind,
};

use crate::base::role::{compiles, is_cargo};

pub(super) struct Member {
    pub pid: u32,
    pub resident_bytes: u64,
    pub executable: Option<std::path::PathBuf>,
    /// Whether it is Cargo, or compiling for Cargo.
    pub is_build: bool,
}

#[derive(Default)]
pub(super) struct Tree {
    /// Made after the program has started, since it raises the limit on open files.
    system: Option<System>,
    /// With their start times, so that an orphan stays a member and a reused id does not.
    known: HashMap<Pid, u64>,
}

impl Tree {
    pub fn pids(&mut self, root: u32) -> Vec<u32> {
        self.refresh(root).iter().map(|member| member.pid).collect()
    }

    pub fn refresh(&mut self, root: u32) -> Vec<Member> {
        let is_first = self.system.is_none();
        let system = self.system.get_or_insert_with(System::new);
        let least = ProcessRefreshKind::nothing().without_tasks();
        system.refresh_processes_specifics(ProcessesToUpdate::All, true, least);
        let (mut children, mut pids) = (HashMap::<Pid, Vec<Pid>>::new(), Vec::new());
        for (&pid, process) in system.processes() {
            if self.known.get(&pid) == Some(&process.start_time())
                || is_first && pid.as_u32() == root
            {
                pids.push(pid);
            } else if let Some(parent) = process.parent() {
                children.entry(parent).or_default().push(pid);
            }
        }
        let mut next = 0;
        while let Some(pid) = pids.get(next) {
            pids.extend(children.remove(pid).unwrap_or_default());
            next += 1;
        }
        // The executable is read each time, since `cargo run` turns into the program.
        let more = least.with_memory().with_exe(UpdateKind::Always);
        system.refresh_processes_specifics(ProcessesToUpdate::Some(&pids), true, more);
        let processes = || pids.iter().filter_map(|pid| system.process(*pid));
        self.known = processes()
            .map(|process| (process.pid(), process.start_time()))
            .collect();
        let member = |process: &Process| {
            let parent = |process: &&Process| {
                let pid = process.parent()?;
                self.known.get(&pid).and(system.process(pid))
            };
            let line: Vec<&str> = std::iter::successors(Some(process), parent)
                .take(pids.len())
                .map(program)
                .collect();
            Member {
                pid: process.pid().as_u32(),
                resident_bytes: process.memory(),
                executable: process.exe().map(Into::into),
                is_build: is_build(&line),
            }
        };
        processes()
            .filter(|process| process.status() != ProcessStatus::Zombie)
            .map(member)
            .collect()
    }
}

fn program(process: &Process) -> &str {
    let name = process.exe().and_then(|path| path.file_stem()?.to_str());
    name.unwrap_or("")
}

/// `line` names a process and then its ancestors.
fn is_build(line: &[&str]) -> bool {
    let compiles_for_cargo = |pair: &[&str]| compiles(pair[0]) && is_cargo(pair[1]);
    is_cargo(line[0]) || line.windows(2).any(compiles_for_cargo)
}
