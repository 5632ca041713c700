"""Text subtitle formats: WebVTT, SubRip, ASS and SSA."""
