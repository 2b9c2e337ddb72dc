"""Ask before a certificate that was added to a file of `ca_certs` is trusted."""

from aibox.config import authorities
from aibox.context import Context
from aibox.core.errors import Declined
from aibox.core.plan import Plan
from aibox.core.text import plural


def approve(context: Context, plan: Plan) -> None:
    folders, files = context.folders, context.settings.ca_certs
    if not (added := set(plan.image.certificates) - set(authorities.agreed(folders, files))):
        return
    try:
        context.ui.confirm(
            f"ca_certs has {plural(len(added), 'new certificate')} in {' or '.join(files)}, "
            "which a sandbox may have written. Trust that?"
        )
    except Declined as declined:
        hint = (
            "Nothing was run. Check the file, then agree in a terminal, or with `aibox create --yes`. "
            f"A file in {folders.guarded} needs no approval."
        )
        raise Declined(declined.message, hint) from declined
    authorities.agree(folders, files, plan.image.certificates)
