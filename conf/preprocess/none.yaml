_target_: lae.data.rows.Preprocess
center: false
standardize: false
rescale: true # divide data far from size 1 by a power of two
