# The adaptive tune follower on whole queries: table 3 in Stasiak (2014). See docs/methods.md.
systems:
  adaptive:
    query: [trim_unvoiced, {mute_outliers: 24}, {mute_jumps: 14}, fill_unvoiced, {median: 9}]
    song: [fill_unvoiced]
    stages:
      dtw:
        matcher: dtw
        steps: slope_half
        doubled_diagonal: true
        key: first_frames
        end: whole_query
        normalize: both_lengths
        follower: {alpha: 0.03, alpha_up: 0.001, alpha_down: 0.02, context_frames: 3}
