"""What an administrator allows each user. None means no limit."""

from msgspec import Struct


class UserLimits(Struct, frozen=True):
    # Held at once. A slice counts as its share of the device's memory or of its compute, whichever is larger.
    devices: float | None = None
    running_jobs: int | None = None
    waiting_jobs: int | None = None
    default_time_s: float | None = None  # for a job with no --time. Without it, such a job gets `max_time_s`.
    max_time_s: float | None = None


class Limits(Struct, frozen=True):
    everyone: UserLimits = UserLimits()
    by_uid: dict[int, UserLimits] = {}  # each in place of `everyone`, and complete

    def of(self, uid: int) -> UserLimits:
        return self.by_uid.get(uid, self.everyone)
