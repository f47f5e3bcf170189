# DTW, then the tune follower: the second row of table 1 in Stasiak (2014). See docs/methods.md.
systems:
  tune_follower:
    query: [trim_unvoiced, {mute_outliers: 24}, {mute_jumps: 14}, fill_unvoiced, {median: 9}]
    song: [fill_unvoiced]
    stages:
      dtw:
        matcher: dtw
        steps: slope_half
        doubled_diagonal: true
        key: first_frames
        end: either
        normalize: both_lengths
        follower: {alpha: 0.05}
