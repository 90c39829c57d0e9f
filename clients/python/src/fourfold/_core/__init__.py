"""What the blocking and asyncio clients share: every decision, and no waiting."""
