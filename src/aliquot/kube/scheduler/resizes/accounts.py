"""What each account's pods have borrowed, in the measures of quotas. No I/O."""

from collections import Counter

from aliquot.kube.objects.quotas import account_of
from aliquot.kube.scheduler.resizes.pods import ResizingPod
from aliquot.placement.fleet import Fleet, spent_on
from aliquot.placement.quota import Account, Allowance, Spending


class LoanAccounts:
    """The sums are kept as pods change, since every wish is checked against them, and thousands of pods may borrow."""

    def __init__(self, fleet: Fleet) -> None:
        self._fleet = fleet
        self._by_uid: dict[str, tuple[Account, Spending]] = {}
        self._sums: dict[str, dict[Account, Spending]] = {}  # by namespace first

    def charge(self, resizing: ResizingPod) -> None:
        """Count the pod's loans, in the place of those that it had."""
        self.refund(resizing.uid)
        if not resizing.borrows():
            return
        state = self._fleet.state(resizing.node)
        limits = resizing.set_aside()
        lent = spent_on(state, limits) - spent_on(state, [grant.guaranteed() for grant in limits])
        if lent:
            account = account_of(resizing.pod)
            self._by_uid[resizing.uid] = (account, lent)
            self._sums.setdefault(account.namespace, {}).setdefault(account, Counter()).update(lent)

    def refund(self, uid: str) -> None:
        if uid not in self._by_uid:
            return
        account, lent = self._by_uid.pop(uid)
        sums = self._sums[account.namespace]
        sums[account] -= lent
        if not sums[account]:
            del sums[account]
        if not sums:
            del self._sums[account.namespace]

    def lent_under(self, allowance: Allowance) -> int:
        """Return how much has been lent to the pods that draw on a quota, in the quota's measure."""
        total = 0
        for namespace in allowance.namespaces:
            for account, lent in self._sums.get(namespace, {}).items():
                total += allowance.charged(account, lent)
        return total
