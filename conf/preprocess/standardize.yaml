_target_: lae.data.rows.Preprocess
center: true
standardize: true
rescale: true # divide data far from size 1 by a power of two
