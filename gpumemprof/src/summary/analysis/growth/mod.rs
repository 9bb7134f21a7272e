//! Leaks, and the role of each site: verdicts on when blocks were born and what became of them.
//!
//! The `search` for rises looks at each `owner`, and then at the `floor` of the space for what those
//! leave unexplained. A rise's `fate` says whether it is a leak. Nothing here reads a name.

mod course;
mod fate;
mod floor;
mod nets;
mod owner;
mod pace;
mod roles;
mod search;
mod terms;
mod wording;

use self::course::Course;
use self::fate::{Fate, Risen, Setting};
use self::wording::Wording;
use crate::record::evidence::Evidence;
use crate::record::{Finding, Profile};

const NOTABLE_BYTES: u64 = 256 << 10;

type Verdict<'a> = (Risen<'a>, Fate);

/// Gives the profile's sites their roles, and returns the findings.
pub(super) fn judge(profile: &mut Profile, mut evidence: Evidence) -> Vec<Finding> {
    let course = Course::new(&evidence.milestones);
    let mut findings = terms::findings(profile, &evidence);
    for mut lives in std::mem::take(&mut evidence.spaces) {
        let owners = owner::gather(std::mem::take(&mut lives.rows), course.end().work);
        let setting = Setting {
            space: &lives.space,
            course: &course,
            owners: &owners,
            families: &evidence.families,
            is_final: evidence.is_final,
            ledger: evidence.ledger,
            has_failed: false,
        };
        let (mut verdicts, mut unexplained) = search::verdicts(&setting, &lives, evidence.since);
        // A leak stops rising once it has taken all there is.
        let until_failure = lives.failed_at.map(|work| course.until(work));
        let is_leak = |(_, fate): &Verdict<'_>| *fate == Fate::Leaked;
        if let Some(course) = until_failure
            .as_ref()
            .filter(|_| !verdicts.iter().any(is_leak))
        {
            let setting = Setting {
                course,
                has_failed: true,
                ..setting
            };
            let (mut earlier, floor) = search::verdicts(&setting, &lives, evidence.since);
            let failure = profile.failures.iter().find(|it| it.space == lives.space);
            let requested = failure.map_or(0, |failure| failure.requested_bytes);
            earlier.retain(|it| {
                is_leak(it) && (requested / 4 <= it.0.bytes || !setting.keeps_most(&it.0))
            });
            verdicts.splice(..0, earlier);
            unexplained = unexplained.or(floor);
        }
        let is_ours = |risen: &Risen<'_>| evidence.is_global || !risen.owners[0].path.is_empty();
        verdicts.retain(|(risen, _)| is_ours(risen));
        let Some(space) = profile.spaces.iter().position(|it| it.name == lives.space) else {
            continue;
        };
        let roles = roles::of_owners(&setting, &verdicts, profile);
        let wording = Wording {
            profile,
            space: &profile.spaces[space],
            setting: &setting,
            roles: &roles,
        };
        findings.extend(wording.leaks(&verdicts));
        findings.extend(wording.accumulation(&verdicts));
        findings.extend(unexplained.and_then(|floor| nets::finding(&wording, &floor)));
        roles::give(&mut profile.sites.0, &lives.space, &roles);
    }
    findings
}
