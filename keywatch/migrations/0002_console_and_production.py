from django.db import migrations, models


class Migration(migrations.Migration):

    dependencies = [
        ('keywatch', '0001_initial'),
    ]

    operations = [
        migrations.CreateModel(
            name='Chore',
            fields=[
                ('name', models.CharField(max_length=200, primary_key=True, serialize=False)),
                ('due_at', models.DateTimeField()),
            ],
        ),
        migrations.CreateModel(
            name='Fingerprint',
            fields=[
                ('name', models.CharField(max_length=40, primary_key=True, serialize=False)),
                ('digests', models.JSONField()),
            ],
        ),
        migrations.CreateModel(
            name='Presence',
            fields=[
                ('name', models.CharField(max_length=300, primary_key=True, serialize=False)),
                ('zone', models.CharField(blank=True, max_length=30)),
                ('queues', models.JSONField(default=list)),
                ('started_at', models.DateTimeField()),
                ('seen_at', models.DateTimeField()),
                ('skew_seconds', models.FloatField(default=0)),
                ('setup', models.JSONField(default=dict)),
            ],
        ),
        migrations.AddField(
            model_name='job',
            name='instance_id',
            field=models.BigIntegerField(null=True),
        ),
        migrations.AddField(
            model_name='job',
            name='lane',
            field=models.CharField(blank=True, max_length=300),
        ),
        migrations.AddField(
            model_name='job',
            name='seat',
            field=models.PositiveSmallIntegerField(null=True),
        ),
        migrations.AddField(
            model_name='job',
            name='seats',
            field=models.PositiveSmallIntegerField(default=0),
        ),
        migrations.AddField(
            model_name='job',
            name='zone',
            field=models.CharField(blank=True, max_length=30),
        ),
        migrations.AddConstraint(
            model_name='job',
            constraint=models.UniqueConstraint(fields=('lane', 'seat'), name='one_job_per_seat'),
        ),
    ]
