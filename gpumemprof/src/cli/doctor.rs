//! `gpumemprof doctor`.

use std::ffi::OsString;
use std::process::Command;
use std::{env, hint, io};

use serde::Serialize;

use super::sheet::Sheet;
use super::{FAILED, Outcome, PASSED, args, console};
use crate::api::session::outputs::wants_colour;
use crate::api::session::settings::Settings;
use crate::base::units::{MB, format_bytes};
use crate::{Space, get_gpu_info, get_system_info};

const IF_INSTALLED: &str = "in a program with #[gpumemprof::main] or install!()";
const CORRECT_IT: &str = "Correct it, or unset it.";

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
enum State {
    Ok,
    Unavailable,
    Wrong,
}

#[derive(Serialize)]
struct Item {
    subject: String,
    state: State,
    detail: String,
    remedy: Remedy,
}

type Remedy = Option<&'static str>;

#[derive(Default, Serialize)]
struct Examination {
    items: Vec<Item>,
    /// What the hardware check printed, if it ran.
    hardware_check: Option<Vec<String>>,
}

pub(super) fn run(arguments: &args::Doctor) -> Outcome {
    let mut found = Examination::default();
    found.host();
    match super::run::preload::installed() {
        Ok(_) => found.works("run", "programs can be profiled without a rebuild"),
        Err((why, remedy)) => found.lacks("run", format!("{why}; {remedy}"), None),
    }
    if found.gpus() && !arguments.no_hardware_check {
        found.hardware()?;
    }
    let complaints = Settings::from_environment().map(|settings| settings.complaints);
    for complaint in complaints.unwrap_or_else(|| vec!["it is `off`".into()]) {
        found.lacks("GPUMEMPROF", complaint, Some(CORRECT_IT));
    }
    if arguments.json {
        console::print_json("doctor", &found)?;
    } else {
        console::print(&found.text())?;
    }
    let is_wrong = found.items.iter().any(|item| item.state == State::Wrong);
    Ok(if is_wrong { FAILED } else { PASSED })
}

#[cfg(target_os = "linux")]
pub(super) fn hardware_check(arguments: &[OsString]) -> Outcome {
    Ok(crate::api::hardware_check::run(&["hardware-check"], arguments) as u8)
}

#[cfg(not(target_os = "linux"))]
pub(super) fn hardware_check(_: &[OsString]) -> Outcome {
    Err("GPUs are measured only on Linux".into())
}

impl Examination {
    fn add(&mut self, subject: &str, state: State, detail: impl Into<String>, remedy: Remedy) {
        self.items.push(Item {
            subject: subject.into(),
            state,
            detail: detail.into(),
            remedy,
        });
    }

    fn works(&mut self, subject: &str, detail: impl Into<String>) {
        self.add(subject, State::Ok, detail, None);
    }

    fn lacks(&mut self, subject: &str, detail: impl Into<String>, remedy: Remedy) {
        self.add(subject, State::Unavailable, detail, remedy);
    }

    fn host(&mut self) {
        const BLOCK: u64 = 8 * MB;
        let ((), scope) = crate::measure(|| drop(hint::black_box(vec![1u8; BLOCK as usize])));
        match scope.memory(Space::HEAP).map(|memory| memory.peak_bytes) {
            Some(BLOCK) => self.works("heap", format!("exact, {IF_INSTALLED}")),
            Some(bytes) => {
                let detail = format!("a block of {BLOCK} bytes was measured as {bytes}");
                self.add("heap", State::Wrong, detail, None);
            }
            None => {
                let remedy = "Build it without feature `off`.";
                self.lacks("heap", "this build measures nothing", Some(remedy));
            }
        }
        let summary = crate::get_summary();
        let entries = [Space::NATIVE, Space::RSS].map(|space| summary.space(space));
        for entry in entries.into_iter().flatten() {
            if entry.is_measured() {
                let method = entry.method.as_deref().unwrap_or("available");
                self.works(&entry.name, format!("{}: {method}", entry.precision));
            } else {
                let why: Vec<_> = entry.reason.iter().chain(&entry.remedy).cloned().collect();
                self.lacks(&entry.name, why.join("; "), None);
            }
        }
        let Some(limit) = crate::source::rss::cgroup::read() else {
            let why = "it is read only on Linux, from /proc and /sys";
            return self.lacks("host limit", why, None);
        };
        let source = if limit.is_cgroup {
            "the cgroup's limit"
        } else {
            "the machine's memory"
        };
        let size = format_bytes(limit.limit_bytes);
        self.works("host limit", format!("{size}, {source}"));
    }

    /// Returns whether there is one.
    fn gpus(&mut self) -> bool {
        let system = get_system_info();
        if system.rocm_available || system.mps_available {
            let remedy = "Report its allocations to a space of your own, with Space::custom.";
            let why = "it is measured only through Vulkan, on Linux";
            self.lacks("other GPU", why, Some(remedy));
        }
        if let Some(reason) = system.cuda_unavailable_reason {
            let remedy = match env::var_os("CUDA_VISIBLE_DEVICES") {
                Some(_) => "Check CUDA_VISIBLE_DEVICES, which is set, and that nvidia-smi works.",
                None => {
                    "It takes Linux and the NVIDIA driver, but no toolkit. Start a container with --gpus all."
                }
            };
            self.lacks("cuda", reason, Some(remedy));
            return false;
        }
        for ordinal in 0..system.cuda_device_count {
            let name = Space::cuda(ordinal).to_string();
            let detail = get_gpu_info(ordinal)
                .map(|gpu| format!("{}, {}", gpu.device_name, format_bytes(gpu.total_memory)));
            let remedy = "Check that nvidia-smi works.";
            match detail {
                Ok(detail) => self.works(&name, detail),
                Err(error) => self.lacks(&name, error.to_string(), Some(remedy)),
            }
        }
        self.gpu_sources();
        true
    }

    #[cfg(target_os = "linux")]
    fn gpu_sources(&mut self) {
        let loss = "Without it, reports cannot say where the rest of a GPU's memory goes.";
        match crate::source::cuda::nvml::library() {
            Ok(_) => self.works("NVML", "what nvidia-smi shows can be read"),
            Err(why) => self.lacks("NVML", why, Some(loss)),
        }
        let options = crate::source::cuda::options::options();
        if let Some(complaint) = &options.complaint {
            self.lacks("GPUMEMPROF_CUDA", complaint, Some(CORRECT_IT));
        }
        if !cfg!(can_interpose) {
            let why = "on this target, GPU figures are watermarks at best";
            let remedy = "Build for x86-64 or AArch64, linked dynamically with glibc.";
            self.lacks("hooks", why, Some(remedy));
        } else if options.hooks_are_on() {
            self.works("hooks", format!("exact GPU figures, {IF_INSTALLED}"));
        } else {
            self.lacks("hooks", "GPUMEMPROF_CUDA turns them off", Some("Unset it."));
        }
    }

    #[cfg(not(target_os = "linux"))]
    fn gpu_sources(&mut self) {}

    fn hardware(&mut self) -> io::Result<()> {
        let output = Command::new(env::current_exe()?)
            .arg("hardware-check")
            .output()?;
        let printed =
            String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
        self.hardware_check = Some(printed.lines().map(Into::into).collect());
        if output.status.success() {
            let detail = "known allocations gave the driver's own figures";
            self.works("hardware check", detail);
        } else {
            let remedy = "Run it again on an idle GPU. If it still fails, do not rely on the source that it names, and report its output.";
            let last = printed.lines().last().unwrap_or("it printed nothing");
            self.add("hardware check", State::Wrong, last, Some(remedy));
        }
        Ok(())
    }

    fn text(&self) -> String {
        let sentence = |item: &Item| match item.remedy {
            Some(remedy) => format!("{}: {}. {remedy}", item.subject, item.detail),
            None => format!("{}: {}", item.subject, item.detail),
        };
        let mut sheet = Sheet::default();
        for (state, heading) in [
            (State::Wrong, "Wrong"),
            (State::Ok, "Works here"),
            (State::Unavailable, "Not available"),
        ] {
            let items = || self.items.iter().filter(|item| item.state == state);
            if items().next().is_some() {
                sheet.heading(heading);
            }
            items().for_each(|item| sheet.paragraph(sentence(item)));
        }
        let check = self.hardware_check.as_ref();
        let check = check.map_or_else(String::new, |lines| lines.join("\n") + "\n\n");
        check + &sheet.text(wants_colour(&io::stdout()))
    }
}
