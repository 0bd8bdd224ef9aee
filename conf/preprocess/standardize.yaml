_target_: lae.data.rows.Preprocess
center: true
standardize: true
