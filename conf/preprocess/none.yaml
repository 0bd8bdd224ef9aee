_target_: lae.data.rows.Preprocess
center: false
standardize: false
